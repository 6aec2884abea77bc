"""The passes with which every row starts. A pass is one depth-first search for points nearer than its *radius*.

The search is much faster within a small radius, so it starts small and grows, as in iterative deepening. A complete
pass proves its radius to be a lower bound, or its incumbent to be optimal. The more nodes a pass took, the less the
next radius grows. A *feasibility* pass has no radius and stops at the first incumbent; without one, the row is
infeasible.

A row that reaches `max_nodes` here continues in `hard_rows`. The constants affect only the speed.
"""

import numpy as np

from cfbench import inner_kernel
from cfbench_exact.trees.cosine import MAX_COSINE_RADIUS
from cfbench_exact.trees.jit import Record
from cfbench_exact.trees.state import COSINE, MAHALANOBIS

# A row without an incumbent gets this fraction of `max_nodes`. One that has an incumbent is in its last pass.
FIRST_INCUMBENT_FRACTION = 0.4

# The first pass's radius. The cosine optimum is often 0, which a tiny radius finds at once.
INITIAL_RADIUS = 0.05
INITIAL_MAHALANOBIS_RADIUS = 0.5
INITIAL_COSINE_RADIUS = 1e-8
# If a lower bound is known beforehand, the first radius is at least this multiple of it.
KNOWN_BOUND_GROWTH = 1.3

# The radius grows by the factor 1 + MAX_GROWTH * effort**-GROWTH_DECAY, where effort is the last proof's box count.
MAX_GROWTH = 2
GROWTH_DECAY = 0.2
# A cosine pass spends boxes on the norm alone, so this many count as one.
COSINE_BOXES_PER_EFFORT = 30
MIN_NEXT_RADIUS = 1e-5

# More completed passes than this without an incumbent suggest infeasibility.
PROOFS_BEFORE_FEASIBILITY = 7
# The feasibility pass that tests this ends at this multiple of the nodes used so far.
FEASIBILITY_NODE_FACTOR = 2


@inner_kernel
def set_incumbent_distance(state: Record, distance: float) -> None:
    """Set `incumbent_distance` and `max_radius`."""
    max_radius = distance * (1 - state.relative_gap) - state.absolute_gap
    state.incumbent_distance = distance
    state.max_radius = min(max_radius, MAX_COSINE_RADIUS) if state.distance_kind == COSINE else max_radius


@inner_kernel
def get_radius(state: Record) -> float:
    """Return the distance at which the current pass prunes."""
    return np.inf if state.seeks_feasibility else float(min(state.pass_radius, state.max_radius))


@inner_kernel
def count_nodes(state: Record, count: float) -> None:
    state.node_count += count
    state.total_nodes += count


@inner_kernel
def is_at_node_limit(state: Record) -> bool:
    """Return whether the current pass must be aborted."""
    return bool(state.node_count >= min(state.pass_node_limit, _get_row_node_limit(state)))


@inner_kernel
def _get_row_node_limit(state: Record) -> float:
    return float(state.max_nodes * (1.0 if state.incumbent_distance < np.inf else FIRST_INCUMBENT_FRACTION))


@inner_kernel
def is_solved(state: Record) -> bool:
    """Return whether the incumbent is proved optimal, or the row infeasible."""
    return bool(state.lower_bound >= (state.max_radius if state.incumbent_distance < np.inf else np.inf))


@inner_kernel
def plan_first_pass(state: Record, known_bound: float) -> None:
    """Reset the row's schedule. A row with a warm start has been hard before, and gets no nodes here."""
    state.lower_bound = known_bound
    state.node_count = 0.0
    state.pass_node_limit = np.inf if state.incumbent_distance == np.inf else 0.0
    state.proof_count = 0
    state.proof_box_count = 1
    if state.distance_kind == COSINE:
        state.pass_radius = INITIAL_COSINE_RADIUS
    else:
        state.pass_radius = INITIAL_MAHALANOBIS_RADIUS if state.distance_kind == MAHALANOBIS else INITIAL_RADIUS
    state.pass_radius = max(state.pass_radius, KNOWN_BOUND_GROWTH * known_bound)
    # The zero vector is at cosine distance 1 from every point, so any incumbent is optimal.
    state.seeks_feasibility = state.distance_kind == COSINE and state.row_norm == 0
    if state.seeks_feasibility:
        state.lower_bound = MAX_COSINE_RADIUS


@inner_kernel
def plan_next_pass(state: Record) -> bool:
    """Record what the last pass proved, and choose the next. Return False if the row is solved or too hard."""
    if state.is_exhaustive:
        state.lower_bound = get_radius(state)
        state.proof_box_count = state.box_count
        state.proof_count += 1
    elif not state.seeks_feasibility:
        return False
    if is_solved(state) or state.node_count >= _get_row_node_limit(state):
        return False

    may_be_infeasible = state.proof_count > PROOFS_BEFORE_FEASIBILITY and not state.seeks_feasibility
    is_radius_exhausted = state.lower_bound >= state.max_radius
    state.seeks_feasibility = state.incumbent_distance == np.inf and (may_be_infeasible or is_radius_exhausted)
    is_trial = state.seeks_feasibility and not is_radius_exhausted
    state.pass_node_limit = FEASIBILITY_NODE_FACTOR * state.node_count if is_trial else np.inf
    state.pass_radius = _compute_next_radius(state)
    return True


@inner_kernel
def _compute_next_radius(state: Record) -> float:
    is_cosine = state.distance_kind == COSINE
    effort = state.proof_box_count / (COSINE_BOXES_PER_EFFORT if is_cosine else 1)
    factor = 1 + MAX_GROWTH * effort**-GROWTH_DECAY
    # The cosine distance grows with the square of the angle.
    return float(max(state.lower_bound * (factor * factor if is_cosine else factor), MIN_NEXT_RADIUS))
