"""Load a kernel's cached machine code without starting Numba's compiler. This module uses Numba's internals."""

from importlib import import_module
from typing import Any

from numba.core import entrypoints
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, whose loading prepares only what machine code links against.

    Numba's own loading first imports and registers every built-in implementation, which takes longer than importing
    Numba. Only compiling needs those, and the compiler registers them itself.
    """

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            rtsys.initialize(target_context)
            # These define symbols that a kernel may reference: the seeds of `hash`, and those of Numba's extensions.
            import_module("numba.cpython.hashing")
            entrypoints.init_all()
            with self._guard_against_spurious_io_errors():
                return self._load_overload(signature, target_context)
        except AttributeError, ImportError:
            # Numba's internals have moved.
            return super().load_overload(signature, target_context)
