"""Kernel decorators and the types that kernels share.

Kernels run without Numba's reference counting (`_nrt=False`), which would cost more than many of them do. They
therefore cannot allocate, and copy arrays with loops; `workspace` allocates every array beforehand.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import cfbench

# A NumPy structured array, and one of its elements. Assigning to a record's field writes to the array.
Records = NDArray[Any]
Record = Any

# Numba compiles a kernel once more for each literal argument, so constant arguments are NumPy scalars.
TRUE: Any = np.True_
FALSE: Any = np.False_
ZERO: Any = np.int64(0)

# Called from Python. Its code, cached on disk, includes all kernels that it calls. Their loops follow
# indices and branch, so they run as fast without loop optimizations.
entry_kernel = cfbench.kernel(_nrt=False, optimizes_loops=False)
# For the body of a hot loop, and for a function that returns a view of an array, which would need reference counting.
inlined_kernel = cfbench.kernel(_nrt=False, cache=False, inline="always")
