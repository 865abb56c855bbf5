"""From a path, pattern or directory to files, and from any failure to an error that names the file."""

import glob
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from leastwise.errors import LeastwiseError, Option, PythonHint, suggest_name

type Origin = Path | bytes  # a regular file, or the contents of a pipe, which can be read only once

OPTIONS_HINT = " In Python, file options go to lw.read or lw.scan."
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def find_files(path: str) -> dict[str, Origin]:
    """Return the files that `path` denotes, by label. A name that exists is never treated as a pattern."""
    if path == "-":
        return {"standard input": sys.stdin.buffer.read()}
    file = Path(path).expanduser()
    with wrap_errors(path):
        if file.is_dir():
            matches = _list_dataset(file)
        elif file.exists():
            return {path: file.absolute() if file.is_file() else file.read_bytes()}
        else:
            name_pattern = os.path.join(glob.escape(str(file.parent)), file.name)
            matches = glob.glob(str(file), recursive=True) or glob.glob(name_pattern)
        if files := [name for name in sorted(matches, key=_get_natural_sort_key) if Path(name).is_file()]:
            return {name: Path(name).absolute() for name in files}
        siblings = []
        with suppress(OSError):
            siblings = [other.name for other in file.parent.iterdir() if file.suffix and other.suffix == file.suffix]
        raise LeastwiseError(f"There is no such file. {suggest_name(file.name, siblings) if siblings else ''}".strip())


def _list_dataset(directory: Path) -> list[str]:
    """List a directory of `key=value` partitions or of Parquet parts, without markers such as `_SUCCESS`."""
    names = glob.glob("**", root_dir=directory, recursive=True)
    files = [
        file for file in map(Path, names) if (directory / file).is_file() and not re.match("_[^=]*$", file.parts[0])
    ]
    files = [file for file in files if not file.name.startswith("_")]
    if not files or not all("=" in file.parts[0] or file.match("*.parquet") for file in files):
        raise LeastwiseError(
            f"It is a directory. Name a file in it, or a pattern such as {str(directory / '*.csv')!r}."
        )
    return [str(directory / file) for file in files]


def parse_partition(label: str, path: str) -> dict[str, str | None]:
    """Return the `key=value` directories of the file `label`, except those that `path` names literally."""
    literal_parts = Path(path).expanduser().parts
    pairs = (part.split("=", 1) for part in Path(label).parent.parts if "=" in part and part not in literal_parts)
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def _get_natural_sort_key(name: str) -> list[str | int]:
    """Order `part-2` before `part-10`, as Dask does."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


@contextmanager
def wrap_errors(label: str) -> Iterator[None]:
    """Raise any read failure as a `LeastwiseError` that names the file."""
    try:
        yield
    except LeastwiseError as error:
        hint = PythonHint(OPTIONS_HINT) if any(isinstance(part, Option) for part in error.parts) else ""
        raise type(error)(t"Cannot read {label}. {error}{hint}") from None
    except (OSError, pl.exceptions.PolarsError) as error:
        raise LeastwiseError(f"Cannot read {label}: {getattr(error, 'strerror', None) or error}.") from None
    except pl.exceptions.PanicException:  # polars panics on some corrupt Parquet files
        raise LeastwiseError(f"Cannot read {label}. It seems to be damaged: export it again.") from None
