"""Map-reduce and prefetching on thread pools, with BLAS limited to one thread per worker."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ContextDecorator
from functools import cache, reduce
from importlib import import_module
from itertools import repeat

import numpy as np
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

from leastwise.data.merging import merge_results

# The split into chunks does not depend on the number of cores, so neither does the rounding.
_MAX_CHUNKS = 32
_MAX_TASKS = 8
_MIN_TASK_CELLS = 300_000


@cache
def _find_blas_libraries() -> list[LibController]:
    import_module("scipy.linalg")  # SciPy bundles its own BLAS, which must be loaded to be detected
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_blas_threads(thread_counts: Iterable[int]) -> None:
    """threadpoolctl ignores calls from all but the thread that controls the limit, so control is released."""
    for library, thread_count in zip(_find_blas_libraries(), thread_counts, strict=False):
        library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()


@cache
def _limit_worker_blas(thread_id: int) -> None:
    """MKL and OpenMP builds of OpenBLAS have a limit per thread, which a worker does not inherit."""
    _set_blas_threads(repeat(1))


class _BlasLimit(ContextDecorator):
    """The first thread to enter sets the limit, and the last to exit restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder_count = 0
        self._original_counts: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holder_count:
                self._original_counts = [library.get_num_threads() for library in _find_blas_libraries()]
                _set_blas_threads(repeat(1))
            self._holder_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holder_count -= 1
            if not self._holder_count:
                _set_blas_threads(self._original_counts)


_BLAS_LIMIT = _BlasLimit()


def single_threaded_blas() -> _BlasLimit:
    """Limit BLAS to one thread: process-wide for the OpenBLAS of NumPy's and SciPy's wheels. Nesting is nearly free."""
    return _BLAS_LIMIT


@cache
def _raise_allocator_thresholds() -> None:
    """Free one untouched 31 MB array, after which glibc reuses freed blocks and does not return them to the system.

    Otherwise every block's arrays are new memory, and page faults can take more than half of each pass.
    """
    np.empty(31 << 17)


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


def split_range(count: int, max_size: int) -> list[slice]:
    """Return the fewest consecutive slices of nearly equal size that cover `count` indices."""
    return _split_evenly(count, max(-(-count // max_size), 1))


def split_tasks(row_count: int, cell_count: int) -> list[slice]:
    """Split the rows of a matrix with `cell_count` stored values. The split does not depend on the number of cores."""
    task_count = min(max(cell_count // _MIN_TASK_CELLS // 2 * 2, 1), _MAX_TASKS)
    return split_range(row_count, max(-(-row_count // task_count), 1))


def _split_evenly(count: int, part_count: int) -> list[slice]:
    return [slice(count * k // part_count, count * (k + 1) // part_count) for k in range(part_count)]


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """The pool is cached by `process_id`, because a forked process does not inherit its threads."""
    return ThreadPoolExecutor(max(get_cpu_count() - 1, 1))


def map_reduce[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Result:
    """Apply `function` to one or more items in parallel, and merge the results in order. The earliest error is raised.

    The caller takes chunks from the same queue as the shared pool's workers, so nested calls cannot deadlock.
    """
    _raise_allocator_thresholds()
    if len(items) == 1:
        return function(items[0])
    chunks = _split_evenly(len(items), min(_MAX_CHUNKS, len(items)))
    futures = deque(Future[Result]() for _ in chunks)
    # A cancelled worker stays in a busy pool's queue, so only this queue may refer to `function` and its data.
    queue = deque(zip([map(function, items[chunk]) for chunk in chunks], futures, strict=True))

    def run_next_chunk() -> bool:
        try:
            results, future = queue.popleft()
        except IndexError:
            return False
        try:
            future.set_result(reduce(merge_results, results))
        except BaseException as error:
            queue.clear()
            future.set_exception(error)
        return True

    def run_worker() -> None:
        _limit_worker_blas(threading.get_native_id())
        while run_next_chunk():
            pass

    def iter_results() -> Iterator[Result]:
        while futures:  # each result is released once merged
            if futures[0].done() or not run_next_chunk():
                yield futures.popleft().result()

    with single_threaded_blas():
        workers = [_get_pool(os.getpid()).submit(run_worker) for _ in range(min(get_cpu_count(), len(chunks)) - 1)]
        try:
            return reduce(merge_results, iter_results())
        finally:
            queue.clear()
            wait([worker for worker in workers if not worker.cancel()])


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterator[Item], thread_count: int = 2
) -> Iterator[Result]:
    """Yield the results in order, with the next `thread_count` in progress."""
    _raise_allocator_thresholds()
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def prefetch_items[Item](items: Iterator[Item], initial_count: int = 1) -> Iterator[Item]:
    """Produce `initial_count` items on a background thread, from now on. After those, it stays one item ahead."""
    pool = ThreadPoolExecutor(1)
    pending = deque(pool.submit(next, items, None) for _ in range(initial_count))

    def yield_items() -> Iterator[Item]:
        with pool:
            while (item := pending.popleft().result()) is not None:
                if not pending:
                    pending.append(pool.submit(next, items, None))
                yield item

    return yield_items()
