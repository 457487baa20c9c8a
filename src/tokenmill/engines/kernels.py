"""Compiles a function over arrays with Numba, once for each installation.

Numba notices a change only in the file of the function that it cached, so kernels that call each
other belong in one file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    return _compiled(function)


def inlined(function: F) -> F:
    """For a small part of a hot loop. It saves the call, and costs time to compile."""
    return _compiled(function, inline="always")


def _compiled(function: F, **options: str) -> F:
    compile_ = {"nogil": True, "error_model": "numpy", **options}
    try:
        return cast(F, numba.njit(cache=True, **compile_)(function))
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written to.
        return cast(F, numba.njit(**compile_)(function))
