"""The decorator that compiles every kernel of cfbench and its plugins."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, overload

import numba
from numba.extending import is_jitted

# Nothing calls a kernel through a C pointer, and that wrapper costs compile time.
DEFAULT_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, optimizes_loops: bool = True, **options: Any) -> Any:
    """Compile a function with `numba.njit`, cached on disk and without the GIL.

    The cache key covers every kernel that the function calls, in any module, and the global constants and named tuples
    that they use.

    Parameters
    ----------
    function : callable, optional
        The function to compile. Without it, the result is a decorator.
    optimizes_loops : bool, default=True
        With False and `_nrt=False`, loops are neither vectorized nor unrolled, which shortens the compilation.
    **options
        Options of `numba.njit`. `cache=False` turns the disk cache off.

    Returns
    -------
    callable
        The Numba dispatcher, which compiles on its first call.
    """
    if function is None:
        return partial(kernel, optimizes_loops=optimizes_loops, **options)
    if not options.get("_nrt", True):
        with suppress(ImportError):  # The pipelines import Numba's internals, and only save compile time.
            from cfbench.utils.kernel_pipelines import EntryCompiler, InnerCompiler, ScalarCompiler

            entry_compiler = EntryCompiler if optimizes_loops else ScalarCompiler
            options["pipeline_class"] = InnerCompiler if options.get("no_cpython_wrapper") else entry_compiler
    dispatcher = numba.njit(**DEFAULT_OPTIONS | options | {"cache": False})(function)
    if options.get("cache", True) and is_jitted(dispatcher):
        # The cache imports Numba's internals. If they have moved, each process compiles for itself.
        with suppress(ImportError, AttributeError):
            from cfbench.utils.kernel_cache import enable_disk_cache

            enable_disk_cache(dispatcher)
    return dispatcher


def inner_kernel[Function: Callable[..., Any]](function: Function, /, **options: Any) -> Function:
    """Compile a function that allocates nothing and that only other kernels call.

    It gets no Python wrapper and no reference counting, which saves compile time and run time. Its code is cached as
    part of each kernel that calls it.

    Parameters
    ----------
    function : callable
    **options
        Further options of `numba.njit`.

    Returns
    -------
    callable
    """
    return kernel(_nrt=False, cache=False, no_cpython_wrapper=True, **options)(function)
