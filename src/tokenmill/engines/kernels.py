"""Decorators that compile functions with Numba. Importing this module imports Numba.

Numba caches the compiled code on disk. It notices a change only in the file of the cached
function, so functions that call each other must be in one file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function that Python calls. It runs without the GIL."""
    try:
        return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    except RuntimeError:  # No cache folder is writable, so each process compiles for itself.
        return cast(F, numba.njit(nogil=True, error_model="numpy")(function))


def subroutine(function: F) -> F:
    """Compile a function that only kernels call. It is cached as a part of them."""
    return cast(F, register_jitable(error_model="numpy")(function))


def inlined(function: F) -> F:
    """Copy a small function into the kernels that call it: faster to run, slower to compile."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))
