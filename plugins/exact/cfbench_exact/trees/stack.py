"""Node selection: the top of the stack, or else the root box for the next target class, pass or row."""

import numpy as np

from cfbench import Bools, Floats, Ints, inner_kernel
from cfbench_exact.trees import cosine, schedule
from cfbench_exact.trees.active_leaves import ActiveLeaves, initialize_active_leaves, mark_reachable_nodes
from cfbench_exact.trees.boxes import restrict_to_incumbent
from cfbench_exact.trees.domain import Domain, initialize_row
from cfbench_exact.trees.jit import Record, Records, entry_kernel
from cfbench_exact.trees.state import RowBatch
from cfbench_exact.trees.workspace import Ensemble, Extensions, Stack, Workspace


@inner_kernel
def refill_stack(
    state: Record,
    batch: RowBatch,
    ensemble: Ensemble,
    domain: Domain,
    stack: Stack,
    active_leaves: ActiveLeaves,
    extensions: Extensions | None,
) -> bool:
    """Follow the `schedule` until the stack has a box. Return False if a row finished instead."""
    row = state.row
    while state.stack_size == 0 or schedule.is_at_node_limit(state):
        result = batch.results[row]
        if not state.is_row_started:
            _start_row(state, batch, ensemble, domain, stack, active_leaves, extensions)
            schedule.plan_first_pass(state, result.lower_bound)
            _start_pass(state, domain.features)
        if _start_next_target(state, batch.targets[row], stack):
            if state.listed_target != state.target:
                _list_competitors(state, batch.settings[row], batch.min_margins[row], active_leaves.competing_classes)
                initialize_active_leaves(state, active_leaves, ensemble.leaves, ensemble.scores)
            break
        if not schedule.plan_next_pass(state):
            result.lower_bound, result.max_radius = state.lower_bound, state.max_radius
            result.pass_radius = state.pass_radius
            result.node_count, result.is_solved = state.node_count, schedule.is_solved(state)
            state.row += 1
            state.is_row_started = False
            state.stack_size = 0
            return False
        _start_pass(state, domain.features)
    return True


@entry_kernel
def start_subtree(
    states: Records, batch: RowBatch, ensemble: Ensemble, workspace: Workspace, extensions: Extensions | None
) -> None:
    """Prepare a worker for the batch's only row and `states[0].target`, so that no earlier search has an effect."""
    state, domain, stack, active_leaves = states[0], workspace.domain, workspace.stack, workspace.active_leaves
    _start_row(state, batch, ensemble, domain, stack, active_leaves, extensions)
    _list_competitors(state, batch.settings[0], batch.min_margins[0], active_leaves.competing_classes)
    initialize_active_leaves(state, active_leaves, ensemble.leaves, ensemble.scores)
    _push_root_box(state, stack)
    if state.is_local:
        restrict_to_incumbent(domain, batch.incumbents[0], stack.boxes[0])


@inner_kernel
def _start_row(
    state: Record,
    batch: RowBatch,
    ensemble: Ensemble,
    domain: Domain,
    stack: Stack,
    active_leaves: ActiveLeaves,
    extensions: Extensions | None,
) -> None:
    row = state.row
    initialize_row(domain, ensemble.grid, batch.features[row], batch.category_costs[row], stack.root_box)
    if extensions is not None:
        couplings = extensions.couplings
        for rule, rule_bound in enumerate(batch.rule_bounds[row]):
            couplings.inequalities[2 * len(couplings.derived) + rule, -1] = -rule_bound
        state.row_norm = cosine.compute_row_norm(domain.features)
    state.is_row_started = True
    state.has_missing = mark_reachable_nodes(ensemble.nodes, domain.features, active_leaves.is_reachable)
    state.listed_target = -1
    schedule.set_incumbent_distance(state, batch.results[row].incumbent_distance)


@inner_kernel
def _push_root_box(state: Record, stack: Stack) -> None:
    for index in range(len(stack.root_box)):
        stack.boxes[0, index] = stack.root_box[index]
    stack.levels[0], stack.price_sources[0] = 0, -1
    state.stack_size = 1


@inner_kernel
def _start_pass(state: Record, features: Records) -> None:
    state.is_exhaustive = True
    state.target = -1
    state.stack_size = state.box_count = 0
    for feature in features:
        feature.cached_projection = np.nan


@inner_kernel
def _start_next_target(state: Record, is_target: Bools, stack: Stack) -> bool:
    """Push the root box for the pass's next target class. Return False if the pass is complete or aborted."""
    state.target += 1
    while state.target < len(is_target) and not is_target[state.target]:
        state.target += 1
    if state.stack_size > 0 or (state.target < len(is_target) and schedule.is_at_node_limit(state)):
        state.is_exhaustive = False
        return False
    _push_root_box(state, stack)
    return bool(state.target < len(is_target))


@inner_kernel
def _list_competitors(state: Record, settings: Record, min_margins: Floats, competing_classes: Ints) -> None:
    """List the classes over which the target needs a margin. Under a softmax, every other class has an effect."""
    state.competing_count = 0
    for class_index in range(len(min_margins)):
        if class_index != state.target and max(min_margins[class_index], settings.min_soft_margin) > -np.inf:
            competing_classes[state.competing_count] = class_index
            state.competing_count += 1


@inner_kernel
def push_children(state: Record, stack: Stack) -> bool:
    """Push two copies of the current box, to be split. If the stack is full, return False: the pass is no proof."""
    top = state.stack_size
    if top + 2 >= len(stack.levels):
        state.is_exhaustive = False
        return False
    for index in range(len(stack.root_box)):
        stack.boxes[top + 1, index] = stack.boxes[top, index]
    stack.levels[top + 1], stack.price_sources[top + 1] = stack.levels[top], stack.price_sources[top]
    state.stack_size += 2
    return True
