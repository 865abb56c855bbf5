"""The parallel map-reduce, its splits, and the BLAS thread limit under overlapping fits."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  loads SciPy's BLAS, so that both libraries are checked
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

from leastwise.data.threads import map_reduce, single_threaded_blas, split_tasks


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_last_thread_to_exit_restores_the_limit():
    first, second = single_threaded_blas(), single_threaded_blas()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other_thread:
        OpenBLASController.clear_controlling_thread()
        if get_blas_thread_counts() != {2}:
            pytest.skip("threadpoolctl does not control this BLAS")
        first.__enter__()
        other_thread.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        counts_while_limited = get_blas_thread_counts()
        other_thread.submit(second.__exit__, None, None, None).result()
        assert (counts_while_limited, get_blas_thread_counts()) == ({1}, {2})


@given(st.integers(0, 10**6), st.integers(0, 10**8))
def test_tasks_cover_every_row_once(row_count, cell_count):
    parts = split_tasks(row_count, cell_count)
    assert [part.start for part in parts] + [row_count] == [0] + [part.stop for part in parts]


@pytest.mark.parametrize("count", [1, 2, 8, 50])
def test_nested_tasks_are_merged_in_order(count):
    def run_inner(outer):
        return map_reduce(lambda inner: [3 * outer + inner], range(3))

    assert map_reduce(run_inner, range(count)) == list(range(3 * count))


@pytest.mark.parametrize("first_invalid", [0, 1, 57, 99])
def test_error_of_the_earliest_item_is_raised(first_invalid):
    def validate_item(item):
        if item >= first_invalid:
            raise ValueError(item)
        return item

    with pytest.raises(ValueError, match=f"^{first_invalid}$"):
        map_reduce(validate_item, range(100))


def test_a_nested_map_reduce_releases_its_function_on_return():
    def count_retained_arrays(_):
        values = np.ones(4)
        reference = weakref.ref(values)
        assert map_reduce(values.item, range(4)) == 4
        del values
        return int(reference() is not None)

    assert map_reduce(count_retained_arrays, range(64)) == 0
