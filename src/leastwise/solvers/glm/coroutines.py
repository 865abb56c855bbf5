"""Many solvers that share each pass over the rows: one for every fold, segment of a path or constraint."""

from collections.abc import Callable, Generator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from leastwise.data.threads import map_reduce


def run_coroutines[Request, Reply, Result](
    solvers: Sequence[Generator[Request, Reply, Result]],
    answer_requests: Callable[[list[Request]], Sequence[Reply]],
    use_threads: bool = False,
) -> list[Result]:
    """Run every solver to completion. Each yields a request, and all pending requests are answered in one call."""
    results: dict[int, Result] = {}

    def resume_solver(message: tuple[int, Any]) -> list[tuple[int, Request]]:
        index, reply = message
        try:
            with np.errstate(all="ignore"):  # a solver rejects a trial point that overflows
                return [(index, solvers[index].send(reply))]
        except StopIteration as stop:
            results[index] = stop.value
            return []

    messages: list[tuple[int, Any]] = [(index, None) for index in range(len(solvers))]
    while messages:
        requests = dict(map_reduce(resume_solver, messages) if use_threads else chain(*map(resume_solver, messages)))
        messages = list(zip(requests, answer_requests(list(requests.values())) if requests else (), strict=True))
    return [results[index] for index in range(len(solvers))]
