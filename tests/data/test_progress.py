"""Progress is shown on a terminal only, for nested operations and from every public function that reads rows."""

import io
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.data import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def attach_terminal(monkeypatch, delay_seconds):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay_seconds)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    return terminal


def wait_until(predicate):
    deadline = time.monotonic() + 30
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_nested_operations_share_one_display_that_ends_with_the_outermost(monkeypatch):
    terminal = attach_terminal(monkeypatch, 0)
    with progress.show_progress("outer"), progress.show_progress("inner", 100, "rows") as set_completed:
        set_completed(40)
        wait_until(lambda: "40 rows" in terminal.getvalue())
    assert "outer" in terminal.getvalue()
    assert terminal.getvalue().count("\x1b[?25l") == terminal.getvalue().count("\x1b[?25h") == 1  # hide, show cursor
    assert sys.stderr is terminal


def test_an_error_ends_the_display(monkeypatch):
    terminal = attach_terminal(monkeypatch, 0)

    @progress.show_progress("outer")
    def interrupt_operation():
        wait_until(lambda: "outer" in terminal.getvalue())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt_operation()
    assert "\x1b[?25h" in terminal.getvalue()
    assert sys.stderr is terminal


def test_a_fast_operation_writes_nothing_and_leaves_no_timer(monkeypatch):
    terminal = attach_terminal(monkeypatch, 600)
    with progress.show_progress("outer"):
        pass
    assert terminal.getvalue() == ""
    assert not any(isinstance(thread, threading.Timer) for thread in threading.enumerate())


def test_nothing_is_written_to_a_pipe(monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", pipe := io.StringIO())
    with progress.show_progress("outer"):
        assert progress._display is None
    assert pipe.getvalue() == ""


def test_prediction_of_several_blocks_in_memory_reports_each_block(monkeypatch):
    fit, counts = lw.ols("y ~ x", TABLE), []
    attach_terminal(monkeypatch, 600)
    monkeypatch.setattr(progress._Operation, "set_completed", lambda self, count: counts.append(count / self.total))
    fit.predict({"x": np.zeros(4 * fit.recipe.block_rows)})
    assert sorted(counts) == [0, 0.25, 0.5, 0.75]


TABLE = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (60, 3)), columns=["x", "z", "y"]).assign(
    g=list("abc") * 20
)
CALLS = {
    "fit": lambda fit: lw.fit_robust("y ~ x", TABLE),
    "path": lambda fit: lw.path("y ~ x + z", TABLE),
    "select": lambda fit: lw.select("y ~ x + z", TABLE),
    "curve": lambda fit: lw.curve("y ~ x", TABLE),
    "growth": lambda fit: lw.growth("y ~ x", TABLE),
    "print": str,
    "anova": lambda fit: fit.anova(),
    "rows": lambda fit: fit.rows(),
    "intervals": lambda fit: fit.intervals(TABLE),
    "check": lw.check,
    "explain": lw.explain,
    "contributions": lambda fit: lw.contributions(fit, TABLE),
    "means": lambda fit: lw.estimate_means(fit, "g"),
    "contrasts": lambda fit: lw.estimate_contrasts(fit, "g"),
    "slopes": lambda fit: lw.estimate_slopes(fit, "x"),
    "evaluate": lambda fit: lw.evaluate_model(fit, TABLE),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_public_function_runs_under_one_display(monkeypatch, call):
    fit, displays, close = lw.ols("y ~ x + g", TABLE), [], progress._Display.close
    attach_terminal(monkeypatch, 600)
    monkeypatch.setattr(progress._Display, "close", lambda self: (displays.append(self), close(self)))
    call(fit)
    assert len(displays) == 1
