"""Time every public function and every interface at several sizes, with peak memory, to find the slowest. Linux only.

Prints Markdown tables of milliseconds. `MB` is for the largest size: the peak resident memory that the call adds to
its inputs, or that of the whole process for a command. A dash is a refusal, and `> N` a timeout.
"""

import argparse
import ctypes
import gc
import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from multiprocessing.connection import Connection
from pathlib import Path

from sweep_cases import OPTIONAL_SECTIONS, SECTIONS, Case, Workload

import leastwise as lw

MAX_REPEATS = 200
REPEAT_SECONDS = 0.05  # no repetition starts after this time, setup included
MAX_REPEATED_ROWS = 1_000_000
WARM_UP_ROWS = 100
SETUP_TIMEOUT = 120
ALL_SECTIONS = SECTIONS | OPTIONAL_SECTIONS


@dataclass(frozen=True)
class Measurement:
    time_text: str
    megabytes: float | None = None


def get_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def parse_peak_megabytes(status: str) -> float:
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def get_peak_megabytes() -> float:
    return parse_peak_megabytes(Path("/proc/self/status").read_text())


def reset_peak_memory() -> float:
    """Return freed memory to the system, reset the high-water mark to the resident size, and return it in MB."""
    gc.collect()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return get_peak_megabytes()


def format_milliseconds(seconds: float) -> str:
    return f"{float(f'{seconds * 1e3:.3g}' if seconds >= 0.01 else f'{seconds * 1e3:.2g}'):,g}"


def measure_case(
    case: Case, workload: Workload, clock: Callable[[], float], start_timeout: Callable[[], None]
) -> Measurement:
    """Return the least time of the repetitions, and the peak memory of the first."""
    argument, durations = case.setup(workload), []
    baseline = reset_peak_memory()
    start_timeout()
    deadline = time.perf_counter() + REPEAT_SECONDS
    while True:
        start = clock()
        result = case.call(argument, workload)
        durations.append(clock() - start)
        if len(durations) == 1:
            megabytes = parse_peak_megabytes(result) if case.is_process else get_peak_megabytes() - baseline
            # The first call at a size may load compiled code, so a second follows unless that would be expensive.
            if workload.row_count <= MAX_REPEATED_ROWS and not case.is_process and durations[0] < 1.5:
                deadline = time.perf_counter() + REPEAT_SECONDS
        if len(durations) == MAX_REPEATS or time.perf_counter() > deadline:
            return Measurement(format_milliseconds(min(durations)), megabytes)
        argument = argument if case.reuses_setup else case.setup(workload)


def serve_requests(connection: Connection, directory: Path, uses_cpu_time: bool) -> None:
    """Answer each (section, name, row_count) with None when the timed call starts, and then with a `Measurement`."""
    os.setpgid(0, 0)  # so that a timeout also ends the command that this process has started
    cases = {section: build_cases() for section, build_cases in ALL_SECTIONS.items()}
    clock, warm_cases = get_cpu_seconds if uses_cpu_time else time.perf_counter, set()
    workload = warm_up_workload = Workload(WARM_UP_ROWS, directory)
    while True:
        section, name, row_count = connection.recv()
        if workload.row_count != row_count:
            workload = Workload(row_count, directory)
            _ = workload.frame
        try:
            if (case := cases[section][name]) not in warm_cases and not case.is_process:
                case.call(case.setup(warm_up_workload), warm_up_workload)  # imports the modules that it needs
                warm_cases.add(case)
                gc.freeze()  # makes each collection quick
            measurement = measure_case(case, workload, clock, lambda: connection.send(None))
        except lw.LeastwiseError as error:
            print(f"  {error}", file=sys.stderr)
            measurement = Measurement("-")
        except Exception as error:
            print(traceback.format_exc(), getattr(error, "stderr", ""), file=sys.stderr)
            measurement = Measurement("failed")
        connection.send(measurement)


class Worker:
    """A child process that measures one case at a time, and is replaced after a timeout or a crash."""

    def __init__(self, directory: Path, options: argparse.Namespace) -> None:
        self.directory, self.options, self.process = directory, options, None

    def measure(self, section: str, name: str, row_count: int) -> Measurement:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, child_connection = context.Pipe()
            arguments = (child_connection, self.directory, self.options.cpu_time)
            self.process = context.Process(target=serve_requests, args=arguments)
            self.process.start()
            child_connection.close()
        self.connection.send((section, name, row_count))
        try:
            for timeout in (SETUP_TIMEOUT, self.options.timeout):
                if not self.connection.poll(timeout):
                    break
                if (measurement := self.connection.recv()) is not None:
                    return measurement
            measurement = Measurement(f"> {timeout * 1e3:,g}")
        except EOFError:
            measurement = Measurement("failed")
        self.stop()
        return measurement

    def stop(self) -> None:
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.join()
            self.process = None


def print_table(section: str, row_counts: list[int], rows: dict[str, list[Measurement]]) -> None:
    """Print the cases in two halves, side by side."""
    header = [section, *(f"{count:,}" for count in row_counts), "MB"]
    cells = [
        [name, *(cell.time_text for cell in row), "" if row[-1].megabytes is None else f"{row[-1].megabytes:,.0f}"]
        for name, row in rows.items()
    ]
    middle = (len(cells) + 1) // 2
    print(f"\n| {' | '.join(header * 2)} |\n{('|---' + '|--:' * (len(header) - 1)) * 2}|")
    for left, right in zip_longest(cells[:middle], cells[middle:], fillvalue=[""] * len(header)):
        print(f"| {' | '.join(left + right)} |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="A regular expression that selects cases by 'section: name'."
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 100_000, 5_000_000], help="The row counts.")
    parser.add_argument("--timeout", type=float, default=20, help="The limit for one case, in seconds.")
    parser.add_argument("--cross-product", action="store_true", help="Run every operation on every model instead.")
    parser.add_argument("--cpu-time", action="store_true", help="Report CPU time, which suits a busy machine.")
    return parser.parse_args()


def main() -> None:
    options, start = parse_arguments(), time.perf_counter()
    tables: dict[str, dict[str, list[Measurement]]] = {}
    for section, build_cases in (OPTIONAL_SECTIONS if options.cross_product else SECTIONS).items():
        if rows := {name: [] for name in build_cases() if re.search(options.pattern, f"{section}: {name}")}:
            tables[section] = rows
    with tempfile.TemporaryDirectory() as directory:
        worker = Worker(Path(directory), options)
        try:
            for row_count in options.rows:
                for section, rows in tables.items():
                    for name, row in rows.items():
                        row.append(worker.measure(section, name, row_count))
                        print(f"{row_count:,} {section}: {name}: {row[-1].time_text}", file=sys.stderr, flush=True)
        finally:
            worker.stop()
    for section, rows in tables.items():
        print_table(section, options.rows, rows)
    print(f"The sweep took {time.perf_counter() - start:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main()
