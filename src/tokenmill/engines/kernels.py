"""Decorators that compile functions with Numba. Importing this module imports Numba.

Numba caches the compiled code on disk. It notices a change only in the file of the cached
function, so functions that call each other must be in one file.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.extending import intrinsic, register_jitable

F = TypeVar("F", bound=Callable[..., Any])
Integer: TypeAlias = Any
"""A number in a kernel, where Python's integers and NumPy's are of one type."""


def kernel(function: F) -> F:
    """Compile a function that Python calls. It runs without the GIL."""
    return _compiled(function)


def in_place_kernel(function: F) -> F:
    """Compile a kernel that creates no array, and so need not count references to arrays.

    Numba otherwise leaves atomic increments in loops that pass an array to an inlined function.
    """
    return _compiled(function, _nrt=False)


def _compiled(function: F, **options: Any) -> F:
    options.update(nogil=True, error_model="numpy")
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No cache folder is writable, so each process compiles for itself.
        return cast(F, numba.njit(**options)(function))


def subroutine(function: F) -> F:
    """Compile a function that only kernels call. It is cached as a part of them."""
    return cast(F, register_jitable(error_model="numpy")(function))


def inlined(function: F) -> F:
    """Compile a small function that is copied into the kernels that call it."""
    return cast(F, register_jitable(error_model="numpy", forceinline=True)(function))


def instruction(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make an intrinsic from a function that takes types, and returns a signature and its code."""
    return cast(Callable[..., Any], intrinsic(function))
