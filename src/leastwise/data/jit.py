"""JIT compilation of the scalar loops with numba.

Importing this module imports numba, which takes about 0.5 s. Keep kernels in their own module and `lazy import` them.
"""

from collections.abc import Callable
from typing import Any, cast

import numba


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first call, release the GIL, and cache the machine code on disk if any directory is writable.

    Sums may be reordered so that they vectorise, which rules out compensated arithmetic. NaN and infinity keep their
    meaning, and division by zero follows NumPy.
    """
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # a read-only install with no cache directory: compile in each process
        return cast(Function, numba.njit(**options)(function))
