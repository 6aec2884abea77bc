"""The steps of a node that concern the distance and the constraints, and not the trees.

A plain problem has the Manhattan or Euclidean distance, and no constraint across features but `max_changes`. Its
`extensions` are None, and Numba then compiles none of the branches that need them.
"""

from typing import NamedTuple

import numpy as np

from cfbench import Bools, Floats, inner_kernel
from cfbench_exact.trees import branching, cosine, incumbent, mahalanobis, projection, schedule
from cfbench_exact.trees.boxes import apply_change_limit
from cfbench_exact.trees.branching import Children
from cfbench_exact.trees.cost_table import apply_cost_cap
from cfbench_exact.trees.couplings import limit_members_to_budget, project_derived_features, propagate_bounds
from cfbench_exact.trees.domain import Domain
from cfbench_exact.trees.exclusions import apply_exclusions, find_changed_set
from cfbench_exact.trees.jit import Record, Records
from cfbench_exact.trees.repair import Repair, plan_repair
from cfbench_exact.trees.state import COSINE, EUCLIDEAN, MAHALANOBIS, MANHATTAN, MAX, SUM
from cfbench_exact.trees.workspace import Extensions

NO_REPAIR = Repair(0.0, -1, 0.0, 0.0)


class RowInputs(NamedTuple):
    """The current row's elements of the `RowBatch` fields of these names."""

    settings: Record
    knots: Records
    excluded_sets: Bools


class Budget(NamedTuple):
    """What a counterfactual may spend beyond a box's projection."""

    cost: float
    """Not positive if the box has no allowed point within the radius."""
    relaxation_gap: float
    """The part of `cost` that is due to relaxing the cosine or Mahalanobis distance."""
    spare_changes: int
    """How many more features may change than the box forces."""
    repair: Repair


EMPTY_BUDGET = Budget(0.0, 0.0, 0, NO_REPAIR)


@inner_kernel
def compute_budget(state: Record, row: RowInputs, domain: Domain, box: Floats, extensions: Extensions | None) -> Budget:
    """Tighten the box by the constraints and the radius, project the row onto it, and cost its conditions."""
    remaining_cost, has_couplings = np.inf, False
    if extensions is not None:
        has_couplings = len(extensions.couplings.members) > 0
        if has_couplings and not propagate_bounds(extensions.couplings, domain, box):
            return EMPTY_BUDGET
        remaining_cost = schedule.get_radius(state) if state.distance_kind == MAX else row.settings.cost_cap
        if remaining_cost < np.inf:
            remaining_cost = apply_cost_cap(domain, row.knots, box, remaining_cost, state.caps_sum)
        if not (remaining_cost > 0 and apply_exclusions(domain.features, box, row.excluded_sets)):
            return EMPTY_BUDGET
    spare_changes = apply_change_limit(domain.features, box, state.max_changes)
    if spare_changes < 0:
        return EMPTY_BUDGET
    cost, relaxation_gap = _project_row(state, domain, row.knots, box, extensions)
    if not cost > 0:
        return EMPTY_BUDGET

    # The knapsack's relaxation would allow a fraction of one more change than the tabulated costs pay for.
    max_tabulated_cost = min(remaining_cost, cost) if state.distance_kind == SUM else remaining_cost
    if max_tabulated_cost < spare_changes * row.settings.min_change_cost:
        spare_changes = int(max_tabulated_cost / row.settings.min_change_cost)
    if extensions is not None and has_couplings:
        limit_members_to_budget(extensions.couplings, domain, row.knots, box, cost)
        project_derived_features(extensions.couplings, domain, box)
    kind = _get_cost_kind(state)
    if not projection.update_condition_costs(domain, row.knots, box, cost, (kind == COSINE) | (kind == MAHALANOBIS)):
        return EMPTY_BUDGET
    repair = NO_REPAIR
    if extensions is not None and has_couplings:
        repair = plan_repair(extensions.couplings, domain, box, cost)
    return Budget(cost, relaxation_gap, spare_changes, repair) if repair.cost < cost else EMPTY_BUDGET


@inner_kernel
def _get_cost_kind(state: Record) -> int:
    """Return the distance kind whose costs guide the pass."""
    return int(MANHATTAN if state.seeks_feasibility else state.distance_kind)


@inner_kernel
def _project_row(
    state: Record, domain: Domain, knots: Records, box: Floats, extensions: Extensions | None
) -> tuple[float, float]:
    """Set the features' cost functions and projections. Return `Budget.cost` and `Budget.relaxation_gap`."""
    kind, radius = _get_cost_kind(state), schedule.get_radius(state)
    if radius <= 0:
        return 0.0, 0.0
    relaxation_gap = 0.0
    if extensions is not None and kind == COSINE:
        max_cost, relaxation_gap = cosine.relax_to_ball(domain, box, state.row_norm, radius)
    elif extensions is not None and kind == MAHALANOBIS:
        max_cost = mahalanobis.relax_to_separable(domain, box, extensions.metric, extensions.program, radius)
    else:
        projection.set_norm_costs(domain, 1.0, kind == EUCLIDEAN)
        if extensions is not None and (state.distance_kind == COSINE) | (state.distance_kind == MAHALANOBIS):
            projection.set_one_hot_costs(domain, 1.0)
        # The radius of a maximum has limited the box already. Manhattan costs then only guide the search.
        max_cost = np.inf if kind == MAX else radius * radius if kind == EUCLIDEAN else radius
    cost = max_cost - projection.project_onto_box(domain, knots, box) if max_cost > -np.inf else 0.0
    return cost, cost - max_cost if kind == MAHALANOBIS else relaxation_gap


@inner_kernel
def is_allowed(state: Record, row: RowInputs, features: Records, extensions: Extensions | None) -> bool:
    """Return whether the projection meets the constraints that `compute_budget` only relaxes."""
    if extensions is not None:
        cap = row.settings.cost_cap
        if cap < np.inf and incumbent.compute_tabulated_distance(features, row.knots, state.caps_sum) >= cap:
            return False
        if find_changed_set(features, row.excluded_sets) >= 0:
            return False
    return bool(incumbent.count_changes(features) <= state.max_changes)


@inner_kernel
def split_relaxation(
    state: Record, row: RowInputs, domain: Domain, children: Children, extensions: Extensions | None
) -> bool:
    """Split on what the projection relaxes: the changes allowed, or else the cosine or Mahalanobis distance.

    Return False if nothing is relaxed: the projection is the box's nearest point, or the box forces all of its changes.
    A plain problem's projection is never relaxed.
    """
    if extensions is None:
        return False
    features, kind = domain.features, _get_cost_kind(state)
    changed_set = find_changed_set(features, row.excluded_sets)
    has_too_many_changes = changed_set >= 0 or incumbent.count_changes(features) > state.max_changes
    if has_too_many_changes:
        index = branching.find_largest_optional_change(features, children.first, row.excluded_sets, changed_set)
    else:
        index = mahalanobis.find_largest_gap(features, extensions.metric.precision) if kind == MAHALANOBIS else -1
    if index >= 0:
        value = features[index].value if has_too_many_changes else features[index].relaxed
        branching.split_from_projection(domain, index, value, children)
    elif kind == COSINE:
        cosine.split_shell(len(domain.directions), children)
    return index >= 0 or kind == COSINE
