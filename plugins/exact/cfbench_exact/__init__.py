"""Exact search: the nearest counterfactual of trees, a linear model or a network, with a proof or a lower bound."""

from functools import partial
from importlib import import_module
from types import ModuleType

from pydantic import Field

import cfbench
from cfbench_exact.alternatives import find_alternatives
from cfbench_exact.limits import SearchLimits


class Exact(cfbench.Explainer):
    """The nearest counterfactual, by branch and bound, with a lower bound that proves it."""

    name = "exact"
    batch_rows = 1024
    warm_up_seconds = 120
    provides_proofs = True
    needs = frozenset({"trees_or_network", "geometry"})
    accepts = frozenset(
        {"regression", "min_probability", "count", "weights", "steps", "ordered", "transitions", "rules", "derived"}
    )

    class Params(cfbench.Params):
        max_nodes: int = Field(80_000, ge=1, description="Search nodes per row; the same on every machine.")
        time_limit: float | None = Field(None, gt=0, description="Seconds per row; results then depend on the machine.")

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        geometry = problem.distance.geometry
        if geometry is None:
            raise cfbench.Unsupported(
                f"exact search needs a distance with a `geometry`, which {problem.distance.name!r} lacks"
            )
        limits = SearchLimits(self.params.max_nodes, self.params.time_limit)
        return find_alternatives(
            problem, partial(_import_solver(problem).solve_problem, geometry=geometry, limits=limits)
        )

    def warm_up(self, problem: cfbench.Problem) -> None:
        # Where nothing is timed, `explain` compiles only what its rows turn out to need.
        if self.cell_info.is_timed and (geometry := problem.distance.geometry) is not None:
            _import_solver(problem).load_kernels(problem, geometry)


def _import_solver(problem: cfbench.Problem) -> ModuleType:
    """Import the package for the problem's model, and with it Numba."""
    try:
        if problem.tree_mixture is not None:
            return import_module("cfbench_exact.mixtures")
        problem.table  # noqa: B018
    except cfbench.Unsupported:
        return import_module("cfbench_exact.networks")
    return import_module("cfbench_exact.trees")


@cfbench.hookimpl
def cfbench_explainers() -> list[type[cfbench.Explainer]]:
    return [Exact]
