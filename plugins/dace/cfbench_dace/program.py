"""A mixed-integer linear program, assembled in blocks and solved by HiGHS."""

from typing import Any, NamedTuple

import highspy
import numpy as np

from cfbench import Floats, Ints

SOLVER_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 1e-6,
    "mip_abs_gap": 1e-7,
    # Restarts, strong branching, symmetry detection and a large pool of cuts increase these programs' solve time.
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
    "mip_detect_symmetry": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pool_soft_limit": 10,
    "mip_lp_age_limit": 3,
}
HEURISTICS = ("feasibility_jump", "rins", "rens", "root_reduced_cost")
NO_HEURISTICS = {f"mip_heuristic_run_{heuristic}": False for heuristic in HEURISTICS} | {"mip_heuristic_effort": 0.0}


class Solution(NamedTuple):
    values: Floats | None
    """The incumbent's variable values; None if the solver found no feasible solution."""
    timed_out: bool


class Program:
    """A linear cost to minimise, with variables identified by index."""

    def __init__(self, use_heuristics: bool) -> None:
        """Without `use_heuristics`, the solver spends no time on its own primal heuristics."""
        self.highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in (SOLVER_OPTIONS if use_heuristics else SOLVER_OPTIONS | NO_HEURISTICS).items():
            self.highs.setOptionValue(name, value)

    def add_variables(
        self, count: int, low: Any = 0.0, high: Any = 1.0, cost: float = 0.0, is_integer: bool = False
    ) -> Ints:
        """Add `count` variables with the bounds [low, high], and return their indices."""
        indices: Ints = np.arange(count, dtype=np.int32) + self.highs.getNumCol()
        self.highs.addVars(count, np.full(count, low, dtype=np.float64), np.full(count, high, dtype=np.float64))
        self.highs.changeColsCost(count, indices, np.full(count, cost))
        if is_integer:
            self.highs.changeColsIntegrality(count, indices, np.ones(count, dtype=np.uint8))
        return indices

    def add_constraints(self, low: Any, high: Any, *terms: tuple[Any, Any]) -> None:
        """Add the constraints  low <= sum of `terms` <= high.

        A term is (variables, coefficients); the two broadcast to a matrix with one row per constraint.
        """
        pairs = [np.broadcast_arrays(np.atleast_2d(variables), coefficients) for variables, coefficients in terms]
        variables, coefficients = (np.hstack(blocks) for blocks in zip(*pairs, strict=True))
        count = len(variables)
        bounds = np.full(count, low, dtype=np.float64), np.full(count, high, dtype=np.float64)
        # HiGHS takes the matrix in compressed sparse row format.
        is_nonzero = coefficients != 0
        row_sizes = is_nonzero.sum(axis=1)
        starts = (np.cumsum(row_sizes) - row_sizes).astype(np.int32)
        indices, values = variables[is_nonzero].astype(np.int32), coefficients[is_nonzero].astype(np.float64)
        self.highs.addRows(count, *bounds, len(values), starts, indices, values)

    def set_incumbent(self, variables: Ints, values: Floats, cost: float) -> None:
        """Start from a solution of which `values` are known. Its `cost` is a cutoff even if the solver rejects it."""
        self.highs.setSolution(len(variables), variables, values)
        self.highs.setOptionValue("objective_bound", cost)

    def minimize_cost(self, time_limit: float) -> Solution:
        """Run the solver for at most `time_limit` seconds."""
        self.highs.setOptionValue("time_limit", max(time_limit, 0.0))
        if self.highs.run() == highspy.HighsStatus.kError:
            raise RuntimeError(f"HiGHS failed: {self.highs.modelStatusToString(self.highs.getModelStatus())}")
        info = self.highs.getInfo()
        timed_out = self.highs.getModelStatus() == highspy.HighsModelStatus.kTimeLimit
        if info.primal_solution_status != highspy.kSolutionStatusFeasible:
            return Solution(None, timed_out)
        return Solution(np.array(self.highs.getSolution().col_value), timed_out)
