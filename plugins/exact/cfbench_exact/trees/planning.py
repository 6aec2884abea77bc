"""Chooses the passes of a hard row. The constants affect only the speed, and the quality of the results at a limit.

*Bounding* passes use the `decomposition` within a growing radius, and prove lower bounds. *Heuristic* passes look for
a better incumbent. They prune with only a fraction of each node's budget, as weighted A* does, which is fast and proves
nothing.
"""

import numpy as np

from cfbench_exact.trees.jit import Record
from cfbench_exact.trees.schedule import MIN_NEXT_RADIUS
from cfbench_exact.trees.state import COSINE, MAHALANOBIS
from cfbench_exact.trees.workers import Pass, PassPlan

RELAXED_KINDS = (COSINE, MAHALANOBIS)
# Radii grow from the lower bound, or from this fraction of the short search's last radius if that is more.
MIN_RADIUS_FRACTION = 0.25
# A bounding pass's node count grows with about this power of its radius, with and without the decomposition.
DECOMPOSITION_EXPONENT = 8.0
MARGIN_BOUND_EXPONENT = 10.0
# The decomposition does not pay on every row. As a trial, the first bounding pass with a node count in this range is
# repeated without it, for this fraction of its nodes.
MIN_TRIAL_NODES = 2500.0
MAX_TRIAL_NODES = 30_000.0
TRIAL_NODE_FRACTION = 0.5
# If that completes, passes omit the decomposition until one takes this many nodes.
MAX_MARGIN_BOUND_NODES = 100_000.0
# The next bounding pass aims at this many times the nodes of the last, plus this many nodes.
NODE_GROWTH = 4.0
EXTRA_NODES = 4000.0
# Limits on that ratio, which also stays within this fraction of the remaining nodes.
MIN_NODE_GROWTH = 1.15
MAX_NODE_GROWTH = 11.0
REMAINING_NODE_FRACTION = 0.7
# A pass reaches for the incumbent at once if that is expected to take at most this many times the nodes of the last.
FINAL_NODE_GROWTH = 30.0

# Until there is an incumbent, the heuristic radius is at least this multiple of the lower bound, and of the last one.
MIN_HEURISTIC_RADIUS_RATIO = 1.6
HEURISTIC_RADIUS_GROWTH = 1.4
# The first budget fraction, and its factors after a complete and an aborted pass.
INITIAL_BUDGET_FRACTION = 0.4
MAHALANOBIS_BUDGET_FRACTION = 0.22
BUDGET_FRACTION_GROWTH = 1.2
BUDGET_FRACTION_DECAY = 0.8
LOCAL_BUDGET_FRACTION = 0.7
# A heuristic pass is aborted at this many nodes, or at this fraction of the row's nodes so far if that is more.
HEURISTIC_PASS_NODES = 4000.0
HEURISTIC_PASS_FRACTION = 0.05

# After this many passes of one kind without an incumbent, a feasibility pass follows. Among heuristic passes it has
# their node limit, and is every other one.
PASSES_BEFORE_FEASIBILITY = 7


class Planner:
    """Plans passes from the row's `result`, a record of `ROW_RESULT`, and from the outcomes of the earlier ones."""

    def __init__(self, result: Record, distance_kind: int) -> None:
        self.result = result
        # The cosine distance grows with the square of the angle.
        self.radius_exponent = 2 if distance_kind == COSINE else 1
        self.budget_fraction = MAHALANOBIS_BUDGET_FRACTION if distance_kind == MAHALANOBIS else INITIAL_BUDGET_FRACTION
        self.min_radius = max(MIN_RADIUS_FRACTION * result["pass_radius"], MIN_NEXT_RADIUS)
        self.heuristic_radius = self.min_radius
        self.bounding_count = self.heuristic_count = 0
        self.proof_node_count = 1.0
        # Under a relaxed distance, the relaxation limits a node's bound more than the trees do.
        self.uses_decomposition = self.needs_trial = distance_kind not in RELAXED_KINDS
        self.local_search_distance = np.inf
        """The incumbent's distance at the start of the last local pass."""

    def plan_bounding_pass(self, last_pass: Pass | None, remaining_nodes: float) -> PassPlan:
        """Choose the bound, and the largest radius that is likely to take a moderate multiple of the last nodes."""
        lower_bound, max_radius = self.result["lower_bound"], self.result["max_radius"]
        self.bounding_count += 1
        has_incumbent = self.result["incumbent_distance"] < np.inf
        if (not has_incumbent and self.bounding_count > PASSES_BEFORE_FEASIBILITY) or lower_bound >= max_radius:
            return PassPlan(np.inf)
        if last_pass is not None and last_pass.plan.radius < np.inf:
            if last_pass.is_exhaustive:
                self.proof_node_count = last_pass.node_count
                self.uses_decomposition = (
                    last_pass.plan.uses_decomposition or last_pass.node_count > MAX_MARGIN_BOUND_NODES
                )
            if self.needs_trial and MIN_TRIAL_NODES <= last_pass.node_count <= MAX_TRIAL_NODES:
                self.needs_trial = False
                return PassPlan(last_pass.plan.radius, max_nodes=TRIAL_NODE_FRACTION * last_pass.node_count)

        lower_bound, last_count = max(lower_bound, self.min_radius), self.proof_node_count
        exponent = self.radius_exponent / (DECOMPOSITION_EXPONENT if self.uses_decomposition else MARGIN_BOUND_EXPONENT)
        if max_radius < lower_bound * min(FINAL_NODE_GROWTH, remaining_nodes / last_count) ** exponent:
            return PassPlan(max_radius, self.uses_decomposition)
        node_count = min(NODE_GROWTH * last_count + EXTRA_NODES, REMAINING_NODE_FRACTION * remaining_nodes)
        node_growth = min(max(node_count / last_count, MIN_NODE_GROWTH), MAX_NODE_GROWTH)
        return PassPlan(lower_bound * node_growth**exponent, self.uses_decomposition)

    def plan_heuristic_pass(self, last_pass: Pass | None) -> PassPlan:
        """Grow the radius until there is an incumbent, then prune as little as the node limit allows."""
        distance, radius = self.result["incumbent_distance"], self.result["max_radius"]
        max_nodes = max(HEURISTIC_PASS_NODES, HEURISTIC_PASS_FRACTION * self.result["node_count"])
        if last_pass is not None and last_pass.plan.budget_fraction < 1 and not last_pass.plan.is_local:
            if not last_pass.is_exhaustive:
                self.budget_fraction *= BUDGET_FRACTION_DECAY
            elif distance < np.inf:
                self.budget_fraction = min(BUDGET_FRACTION_GROWTH * self.budget_fraction, 1.0)
        if distance < self.local_search_distance:
            self.local_search_distance = distance
            return PassPlan(radius, budget_fraction=LOCAL_BUDGET_FRACTION, is_local=True, max_nodes=max_nodes)
        if distance < np.inf:
            return PassPlan(radius, budget_fraction=self.budget_fraction, max_nodes=max_nodes)

        self.heuristic_count += 1
        if self.heuristic_count > PASSES_BEFORE_FEASIBILITY and self.heuristic_count % 2 == 0:
            return PassPlan(np.inf, max_nodes=max_nodes)
        self.heuristic_radius = max(
            self.heuristic_radius * HEURISTIC_RADIUS_GROWTH**self.radius_exponent,
            self.result["lower_bound"] * MIN_HEURISTIC_RADIUS_RATIO**self.radius_exponent,
        )
        return PassPlan(self.heuristic_radius, budget_fraction=self.budget_fraction, max_nodes=max_nodes)
