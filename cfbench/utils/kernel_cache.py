"""Numba's disk cache, keyed by a kernel's fingerprint. This module and the fingerprint use Numba's internals."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from numba.core import event
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.compiler_lock import global_compiler_lock

from cfbench.utils.kernel_fingerprint import compute_kernel_fingerprint
from cfbench.utils.kernel_loading import KernelCache

FINGERPRINT_LENGTH = 24
# What a change in Numba's internals raises.
INTERNAL_API_ERRORS = (AttributeError, TypeError, ValueError)


def enable_disk_cache(dispatcher: Any) -> None:
    """Make `dispatcher` load and store its machine code. It compiles without the cache where that is not possible."""
    try:
        disk_cache, compile_or_load = KernelCache(dispatcher.py_func), dispatcher.compile
        # Assigning to an attribute that Numba no longer reads would silently restore its own, incomplete key.
        if not isinstance(disk_cache._cache_file, IndexDataCacheFile):
            return
        dispatcher._cache, lock = disk_cache, _get_lock(disk_cache.cache_path)
    except (RuntimeError, *INTERNAL_API_ERRORS):
        return  # RuntimeError: the function has no source file, or no cache directory is writable.

    def compile_with_lock(signature: Any) -> Any:
        """Of the processes that start together, one compiles and the others load its result."""
        with global_compiler_lock, lock, _pause_garbage_collection():
            try:
                # Computed on first use: at decoration, the callees further down the file are not defined yet.
                fingerprint = compute_kernel_fingerprint(dispatcher, signature)[:FINGERPRINT_LENGTH]
                file_stem = f"{dispatcher.py_func.__name__.strip('<>')}-{fingerprint}"
                disk_cache._cache_file = IndexDataCacheFile(disk_cache.cache_path, file_stem, fingerprint)
            except INTERNAL_API_ERRORS:
                dispatcher._cache = NullCache()
            return compile_or_load(signature)

    dispatcher.compile = compile_with_lock


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """The compiler allocates millions of long-lived objects, which each collection would traverse again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _get_lock(cache_directory: str) -> BaseFileLock:
    return FileLock(Path(cache_directory) / "kernels.lock")


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    is_shown = False

    def on_start(self, started: Any) -> None:
        if not self.is_shown and started.data["dispatcher"].py_func.__module__.startswith("cfbench_"):
            self.is_shown = True
            logging.getLogger("cfbench").warning("Compiling kernels for this machine; later runs reuse them.")

    def on_end(self, ended: Any) -> None:
        """The notice needs only the start."""


event.register("numba:compile", _CompilationNotice())
