"""The wrapper for the package treecf."""

import time
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Floats
from cfbench_peers.peer import Limitation, Peer, derive_seed

# treecf's targets include the decision boundary, where the model may predict either class.
DECISION_MARGIN = 1e-9
# Large enough that only `time_limit` ends the exact search.
NODE_BUDGET = 10**12


class Treecf(Peer):
    """treecf's branch and bound, or its genetic search, under the Manhattan distance."""

    name = "treecf"
    citation = """@misc{wlazlo_treecf,
        title = {treecf: constrained, threshold-aware counterfactual explanations for tree ensembles},
        author = {Wlazło, Daniel},
        doi = {10.5281/zenodo.22069503}
    }"""
    module = "treecf"
    libraries = ("treecf",)
    needs = frozenset({"trees"})
    accepts = frozenset({"regression", "min_probability", "weights"})

    class Params(cfbench.Params):
        backend: Literal["exact", "genetic"] = Field("exact", description="treecf's search algorithm.")
        time_limit: float = Field(5.0, gt=0, description="Seconds per row, after which the incumbent is returned.")

    @classmethod
    def check_support(cls, problem: cfbench.Problem) -> None:
        _parse_model(cls.import_package(problem), problem)

    @classmethod
    def list_limitations(cls, problem: cfbench.Problem) -> list[Limitation]:
        geometry = problem.distance.geometry
        return [
            Limitation("max_changes", problem.space.max_changes is not None),
            Limitation("distances other than Manhattan", geometry is None or geometry.kind != "manhattan"),
            Limitation("more than two classes", problem.targets.shape[1] > 2),
            Limitation("categorical features", bool(problem.space.is_categorical.any()), is_in_wrapper=True),
        ]

    def explain_row(self, package: Any, problem: cfbench.Problem) -> Floats | None:
        space, row = problem.space, problem.rows[0]
        ensemble = problem.per_model("treecf", partial(_parse_model, package, problem))
        names = ensemble.feature_names
        constraints = [
            package.Freeze(name) if np.isnan(value) or low == value == high else package.Range(name, low, high)
            for name, value, low, high in zip(names, row, *space.limits(row), strict=True)
        ]
        policy = {name: "integer" for name, is_integer in zip(names, space.is_whole, strict=True) if is_integer}
        weights = dict(zip(names, space.weights.tolist(), strict=True))
        explainer = package.Explainer(
            ensemble, normalizers=space.scale, weights=weights, constraints=constraints, value_policy=policy
        )
        low, high = _compute_raw_interval(problem)
        if not low < high:
            return None
        start_time = time.monotonic()
        result = explainer.explain(
            row.copy(),
            target=package.Target.raw(range=(low, high)),
            backend=self.params.backend,
            time_budget_s=self.params.time_limit,
            seed=derive_seed(problem),
            **({"node_budget": NODE_BUDGET} if self.params.backend == "exact" else {}),
        )
        if isinstance(result, package.Counterfactual):
            return np.asarray(result.x_cf)
        if time.monotonic() - start_time >= self.params.time_limit:
            raise TimeoutError
        return None


def _compute_raw_interval(problem: cfbench.Problem) -> tuple[float, float]:
    """Convert a one-row problem's target to treecf's raw score: a forest's probability or mean, or a booster's sum."""
    table, target = problem.table, problem.target
    rule = table.rule
    if target.interval is not None:
        low, high = table.compute_sum_intervals(target.interval)[0] / rule.divisor
        return float(low), float(high)
    has_fractions, target_class = rule.leaves == "fractions", int(problem.targets[0, 1])
    # The least margin of the target class over the other.
    margin = rule.threshold if target_class == 1 else -rule.threshold
    if target.min_probability is not None:
        condition = table.compute_probability_threshold(target.min_probability, target_class)
        threshold = condition.threshold[0] / rule.divisor
        margin = max(margin, 2 * threshold - 1 if has_fractions and not condition.is_margin else threshold)
    difference = margin if target_class == 1 else -margin
    boundary = (difference + 1) / 2 if has_fractions else difference
    return (boundary + DECISION_MARGIN, np.inf) if target_class == 1 else (-np.inf, boundary - DECISION_MARGIN)


def _parse_model(package: Any, problem: cfbench.Problem) -> Any:
    try:
        return package.Explainer(problem.model.native, normalizers=problem.space.scale).ir
    except package.TreecfError as error:
        raise cfbench.Unsupported(f"the package treecf cannot parse this model: {error}") from error
