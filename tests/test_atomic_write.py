"""A write that is terminated leaves the existing file and no temporary file."""

import signal
import subprocess
import sys

import pytest

from leastwise.io.atomic_write import write_atomically

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE")

WRITER = """
import os, select, signal, sys, threading
from leastwise.io.atomic_write import open_atomically

def write():
    with open_atomically("output") as file:
        file.write(b"new")
        file.flush()
        print(flush=True)
        # Poll: Python does not run the handler of a signal that arrives just before a blocking call until it returns.
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            pass
"""
IN_THREAD = "threading.Thread(target=write).start()"


def start_writer(code, directory):
    """Start a process, and return it once it is blocked in the middle of a write."""
    (directory / "output").write_text("old")
    command = [sys.executable, "-c", WRITER + code]
    process = subprocess.Popen(command, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"\n"
    return process


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("code", "signal_name", "exit_code"),
    [
        ("write()", "SIGTERM", -15),
        ("signal.signal(signal.SIGHUP, signal.SIG_DFL); write()", "SIGHUP", -1),
        ("with open_atomically('outer'): write()", "SIGTERM", -15),
        ("signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); write()", "SIGTERM", 7),
        pytest.param("signal.signal(signal.SIGTERM, lambda *_: os._exit(7)); write()", "SIGTERM", 7, marks=linux_only),
        pytest.param(IN_THREAD, "SIGTERM", -15, marks=linux_only),
    ],
)
def test_termination_during_a_write(tmp_path, code, signal_name, exit_code):
    with start_writer(code, tmp_path) as process:
        process.send_signal(signal.Signals[signal_name])
        assert process.wait(timeout=60) == exit_code
    assert read_files(tmp_path) == {"output": "old"}


@pytest.mark.parametrize("code", ["write()", IN_THREAD])
def test_a_completed_write_replaces_the_file(tmp_path, code):
    with start_writer(code, tmp_path) as process:
        process.communicate()
    assert read_files(tmp_path) == {"output": "new"}


def test_a_write_preserves_the_signal_handler_and_the_file_mode(tmp_path):
    (path := tmp_path / "output").touch(0o600)
    handler = signal.getsignal(signal.SIGTERM)
    write_atomically(path, "new")
    assert (signal.getsignal(signal.SIGTERM), path.stat().st_mode & 0o777) == (handler, 0o600)
