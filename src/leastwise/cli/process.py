"""Process-wide settings that shorten a command. Only the command line, which owns its process, may change them."""

import atexit
import gc
import os
import sys
from importlib.util import LazyLoader, find_spec, module_from_spec

lazy import numpy as np


def configure_process() -> None:
    # Imports allocate many objects and no garbage. Collecting, now and at exit, would dominate a short run.
    gc.set_threshold(2_000_000)
    atexit.register(gc.freeze)
    # OpenBLAS's idle threads would busy-wait for 0.1 s after loading and after each call, and take a core from polars.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    os.environ.setdefault("POLARS_THP", "1")  # huge pages: faults on new batches are a tenth of the time of parsing
    sys.setswitchinterval(0.0002)  # a thread that reads a file must not wait 5 ms for the GIL after each polars call


def defer_numpy_subpackages() -> None:
    """Load these subpackages of NumPy on first use. SciPy's `from numpy import *` would spend 0.08 s on them."""
    for name in ("f2py", "testing", "random", "polynomial", "fft"):
        if name not in vars(np) and (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            sys.modules[spec.name] = vars(np)[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])
