"""Atomic file writes that never overwrite an input file."""

import os
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NoReturn

from leastwise.errors import LeastwiseError

PathLike = str | os.PathLike[str]

_TERMINATION_SIGNALS = (signal.SIGTERM,) if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP)
_temporary_paths: set[Path] = set()  # of the writes in progress, in every thread


def require_writable(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Return the resolved `path` if it is a valid output file and not in `inputs`. Call before long computations."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise LeastwiseError(f"Cannot write to {os.fspath(path)!r}: it is not a regular file. Give a file name.")
    if not target.parent.is_dir():
        raise LeastwiseError(f"Cannot write to {os.fspath(path)!r}: its directory does not exist.")
    if target.exists() and any(os.path.exists(input_path) and target.samefile(input_path) for input_path in inputs):
        raise LeastwiseError(f"{os.fspath(path)!r} is an input, so it will not be overwritten. Choose another name.")
    return target


@contextmanager
def open_atomically(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` only if the `with` block exits without an exception."""
    target = require_writable(path, inputs)
    temporary_path = target.with_name(f".leastwise-{os.urandom(6).hex()}.tmp")
    try:
        with _remove_on_exit(temporary_path) as handles_sigterm:
            open_file = _open_named if handles_sigterm else _open_unnamed
            with open_file(temporary_path) as file:
                if target.exists():
                    os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
    except OSError as error:
        raise LeastwiseError(f"Cannot write to {os.fspath(path)!r}: {error.strerror or error}.") from None


def write_atomically(path: PathLike, content: str | bytes, inputs: Iterable[PathLike] = ()) -> None:
    with open_atomically(path, inputs) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def _remove_on_exit(path: Path) -> Iterator[bool]:
    """Remove `path` when the block exits or a signal terminates the process. Yield whether SIGTERM is handled.

    Only the main thread can install a signal handler, and a handler that the program installed is never replaced.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = [
        number for number in _TERMINATION_SIGNALS if is_main_thread and signal.getsignal(number) is signal.SIG_DFL
    ]
    try:
        _temporary_paths.add(path)
        for number in signals:
            signal.signal(number, _clean_up_and_terminate)
        yield signal.SIGTERM in signals
    finally:
        with suppress(OSError):  # already renamed, or never created
            path.unlink()
        _temporary_paths.discard(path)
        for number in signals:
            signal.signal(number, signal.SIG_DFL)


def _clean_up_and_terminate(signal_number: int, _frame: object) -> NoReturn:
    """Remove the temporary files, then take the signal's default action."""
    for path in tuple(_temporary_paths):
        with suppress(OSError):
            path.unlink()
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    sys.exit(128 + signal_number)  # PID 1 of a container ignores the default action


def _open_named(path: Path) -> BinaryIO:
    return path.open("xb")


@contextmanager
def _open_unnamed(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that is linked at `path` only when complete, so that a terminated process leaves nothing.

    This needs Linux's O_TMPFILE and a file system that supports it. Otherwise the file is at `path` from the start.
    """
    descriptor = None
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with _open_named(path) if descriptor is None else open(descriptor, "wb") as file:
        yield file
        if descriptor is not None:
            os.link(f"/proc/self/fd/{descriptor}", path, follow_symlinks=True)
