"""Depth-first branch and bound over boxes (Land and Doig, 1960).

A tree ensemble is constant on boxes, so the nearest counterfactual is the projection of the row onto some box of a
target class. Each node of the search is a box:

1. `budget` finds the box's nearest point, and the *budget*: the cost that the radius leaves for moving on from it.
2. `active_leaves` lists the leaves within the budget, and the margin that the projection lacks. If it lacks none,
   `incumbent` records it.
3. Otherwise `node_bounds` bounds the margin that can be gained within the budget. If that is below the required
   margin, the node is pruned.
4. Otherwise `knapsack` tightens the box, and `branching` splits it.

Under rules or derived features, `couplings` first tightens the box, and `repair` splits it until its projection meets
them. `schedule` sets the radius, and `stack` selects the next box. `docs/exact.md` proves that no step
discards a counterfactual within the radius.
"""

import cfbench
from cfbench import Bools, Floats, Ints, Nodes, inner_kernel
from cfbench_exact.trees import branching, incumbent, schedule
from cfbench_exact.trees.active_leaves import (
    ActiveLeaves,
    NodeLeaves,
    compute_required_margin,
    filter_leaves,
    select_inherited_level,
)
from cfbench_exact.trees.branching import Children
from cfbench_exact.trees.budget import RowInputs, compute_budget, is_allowed, split_relaxation
from cfbench_exact.trees.decomposition import Decomposition
from cfbench_exact.trees.jit import Record, Records, entry_kernel, inlined_kernel
from cfbench_exact.trees.leaves import Leaves, Scores
from cfbench_exact.trees.node_bounds import Node, apply_decomposition, apply_margin_bound
from cfbench_exact.trees.repair import split_for_repair
from cfbench_exact.trees.stack import push_children, refill_stack
from cfbench_exact.trees.state import COSINE, RowBatch
from cfbench_exact.trees.workspace import Ensemble, Extensions, Workspace

# A node counts once more per this many leaves that it reads, so that node counts measure work on any model.
LEAVES_PER_NODE = 500
# A node branches on the trees while its relaxation gap is below this fraction of the budget, and else on the distance.
MAX_GAP_FRACTION = 0.1
MAX_COSINE_GAP_FRACTION = 0.3
# With at most this many improving leaves, a cosine node branches on the trees whatever its gap.
FEW_IMPROVING_LEAVES = 30
# Below this `MarginOutcome.spare_fraction`, branching is cheaper than the decomposition.
MIN_DECOMPOSITION_SPARE_FRACTION = 0.2
# A node branches on the couplings before the trees if meeting them takes more than this fraction of the budget.
MAX_REPAIR_FRACTION = 0.1


@entry_kernel
def advance_search(
    states: Records,
    batch: RowBatch,
    ensemble: Ensemble,
    workspace: Workspace,
    extensions: Extensions | None,
    decomposition: Decomposition | None,
    stop_row: int,
    node_quota: float,
) -> None:
    """Resume the search in `states[0]` for about `node_quota` nodes, or until it reaches `stop_row`.

    A worker stops when its stack is empty. Numba compiles no code for an argument that is None; see `variants`.
    """
    state = states[0]
    # Unpack once: every use of a large tuple adds to the compile time.
    domain, stack, active_leaves, bound, knapsack_buffers, point, class_sums = workspace
    nodes, _, leaves, scores = ensemble
    levels = active_leaves.levels
    pause_at = state.total_nodes + node_quota
    while state.total_nodes < pause_at and state.row < stop_row:
        if state.is_worker:
            if state.stack_size == state.stack_bottom:
                break
        elif not refill_stack(state, batch, ensemble, domain, stack, active_leaves, extensions):
            continue
        state.stack_size -= 1
        state.box_count += 1
        schedule.count_nodes(state, 1.0)
        box, min_margins = stack.boxes[state.stack_size], batch.min_margins[state.row]
        row = RowInputs(batch.settings[state.row], batch.knots[state.row], batch.excluded_sets[state.row])
        budget, relaxation_gap, spare_changes, repair = compute_budget(state, row, domain, box, extensions)
        if not budget > 0:
            continue
        node_leaves = _select_leaves(state, active_leaves, leaves, domain.costs, stack.levels, budget)
        competitor, required_margin, is_near_tie = compute_required_margin(
            state, row.settings, min_margins, active_leaves, node_leaves, leaves.has_integer_scores
        )

        # The second child reuses the node's own slot of the stack.
        children = Children(stack.boxes[state.stack_size + 1], box)
        if required_margin > 0:
            excess = active_leaves.excess[competitor]
            node = Node(box, node_leaves, excess, required_margin, budget * state.budget_fraction, spare_changes)
            condition, improving_count, spare_fraction = apply_margin_bound(
                state, node, domain, leaves, bound, knapsack_buffers, levels
            )
            is_open, fractional_condition = condition >= 0, -1
            needs_repair = repair.cost > MAX_REPAIR_FRACTION * budget
            is_tight = _is_relaxation_tight(state, relaxation_gap / budget, improving_count)
            is_far_from_pruning = spare_fraction > MIN_DECOMPOSITION_SPARE_FRACTION
            if decomposition is not None and state.uses_decomposition and is_tight and is_far_from_pruning:
                is_open, fractional_condition = apply_decomposition(
                    state, node, domain, leaves, decomposition, knapsack_buffers, stack, levels
                )
            stack.levels[state.stack_size] = select_inherited_level(levels, node_leaves.level)
            if not (is_open and push_children(state, stack)):
                continue
            if extensions is not None and needs_repair:
                split_for_repair(domain, repair, children)
                continue
            if is_tight:
                if fractional_condition >= 0:
                    branching.split_at_condition(domain, fractional_condition, children)
                else:
                    branching.split_by_bound(domain, bound.values, condition, children)
                continue
        elif extensions is not None and repair.direction_index >= 0:
            if push_children(state, stack):
                split_for_repair(domain, repair, children)
            continue
        else:
            if is_near_tie:
                incumbent.copy_projection(domain.features, point)
                winner = _resolve_near_tie(
                    state, row.settings, batch.targets[state.row], min_margins, nodes, scores, point, class_sums
                )
                if winner >= 0:
                    leaf = branching.find_tie_breaker(node_leaves, leaves.tree, scores.by_leaf, state.target, winner)
                    if leaf >= 0 and push_children(state, stack):
                        branching.split_toward_leaf(domain, leaves, leaf, children)
                    continue
            distance = incumbent.measure_projection(state, domain, row.knots, extensions)
            if distance < state.incumbent_distance and is_allowed(state, row, domain.features, extensions):
                incumbent.copy_projection(domain.features, batch.incumbents[state.row])
                _record_incumbent(state, batch.results[state.row], distance, is_near_tie)
                continue
            if not push_children(state, stack):
                continue
        if not split_relaxation(state, row, domain, children, extensions):
            state.stack_size -= 2


@inner_kernel
def _record_incumbent(state: Record, result: Record, distance: float, is_near_tie: bool) -> None:
    """Shrink the radius, and push the box again: under a relaxed distance, it may still contain a nearer point."""
    schedule.set_incumbent_distance(state, distance)
    result.incumbent_distance, result.max_radius = distance, state.max_radius
    result.target, result.is_near_tie = state.target, is_near_tie
    state.stack_size += 1
    if state.seeks_feasibility:
        state.pass_node_limit = 0


@inlined_kernel
def _select_leaves(
    state: Record, active_leaves: ActiveLeaves, leaves: Leaves, costs: Floats, stack_levels: Ints, budget: float
) -> NodeLeaves:
    """Filter the inherited leaves by the budget, choose the list that the children inherit, and count the work."""
    level = stack_levels[state.stack_size]
    projection_count, fixed_count = filter_leaves(active_leaves, leaves, costs, level, budget)
    inherited, filtered = active_leaves.levels[level], active_leaves.levels[level + 1]
    stack_levels[state.stack_size] = select_inherited_level(active_leaves.levels, level)
    schedule.count_nodes(state, (inherited.stop - inherited.start) / LEAVES_PER_NODE)
    return NodeLeaves(
        level,
        active_leaves.lists[filtered.start : filtered.stop],
        active_leaves.at_projection[:projection_count],
        active_leaves.fixed[:fixed_count],
    )


@inner_kernel
def _is_relaxation_tight(state: Record, gap_fraction: float, improving_count: int) -> bool:
    if state.distance_kind == COSINE:
        return gap_fraction < MAX_COSINE_GAP_FRACTION or improving_count <= FEW_IMPROVING_LEAVES
    return gap_fraction < MAX_GAP_FRACTION


@inner_kernel
def _resolve_near_tie(
    state: Record,
    settings: Record,
    is_target: Bools,
    min_margins: Floats,
    nodes: Nodes,
    scores: Scores,
    point: Floats,
    class_sums: Floats,
) -> int:
    """Add the point's scores in the library's own order and precision. Return a class that the target fails, or -1."""
    predicted = cfbench.classify(nodes, point, class_sums)
    if not is_target[predicted]:
        return predicted
    for class_index in range(len(min_margins)):
        margin = scores.base[state.target] - scores.base[class_index]
        for column in range(len(class_sums)):
            coefficient = scores.class_map[state.target, column] - scores.class_map[class_index, column]
            margin += coefficient * (class_sums[column] - nodes.base[column])
        # The prediction has settled the minimum margins of 0.
        if min_margins[class_index] != 0 and margin < min_margins[class_index] - settings.link_slack:
            return class_index
    return -1
