"""Progress bars for slow operations, shown only on a terminal.

Operations nest, as a pass does in a fit, and share one display. It starts when the outermost has run for
`_DELAY_SECONDS`, so a fast call never imports rich.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.table import Table

_DELAY_SECONDS = 0.5
_BAR_WIDTH = 24


@dataclass(eq=False)
class _Operation:
    label: str
    total: int | None
    unit: str
    completed: int = 0
    start_time: float = field(default_factory=time.monotonic)

    def set_completed(self, count: int) -> None:
        self.completed = count


class _Display:
    """One line on standard error for each operation that has run for `_DELAY_SECONDS`."""

    def __init__(self) -> None:
        self.operations: list[_Operation] = []
        self._live: Live | None = None
        self._timer = threading.Timer(_DELAY_SECONDS, self._start)
        self._timer.start()

    def _start(self) -> None:
        self._live = Live(
            console=Console(stderr=True), get_renderable=self._build_table, transient=True, redirect_stdout=False
        )
        self._live.start(refresh=True)

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._live is not None:
            self._live.stop()

    def _build_table(self) -> Table:
        table = Table.grid(padding=(0, 1))
        for operation in self.operations.copy():
            if (seconds := time.monotonic() - operation.start_time) >= _DELAY_SECONDS:
                bar = ProgressBar(operation.total, operation.completed, _BAR_WIDTH)
                count = f"{operation.completed:,} {operation.unit}" if operation.completed and operation.unit else ""
                table.add_row(operation.label, bar, count, f"{seconds:.0f} s")
        return table


_lock = threading.Lock()
_display: _Display | None = None


@contextmanager
def show_progress(label: str, total: int | None = None, unit: str = "") -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the count completed, out of `total`. The bar is cleared on exit.

    As a decorator, it shows the `label` and the elapsed time of each call.
    """
    global _display
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda count: None
        return
    operation = _Operation(label, total, unit)
    with _lock:
        display = _display = _display or _Display()
        display.operations.append(operation)
    try:
        yield operation.set_completed
    finally:
        with _lock:
            display.operations.remove(operation)
            if not display.operations:
                _display = None
                display.close()
