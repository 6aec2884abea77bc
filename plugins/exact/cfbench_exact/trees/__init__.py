"""Branch and bound for the nearest counterfactual of a tree ensemble.

`docs/exact.md` defines the notation and proves the bound. Read from the top: `solver` (problem to candidates),
`driver` (a short search of every row), `hard_rows` (the rest), then `search` (the compiled loop, which names the module
of each step).
"""

from cfbench_exact.trees.driver import load_kernels
from cfbench_exact.trees.solver import solve_problem

__all__ = ["load_kernels", "solve_problem"]
