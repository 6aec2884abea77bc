"""The search's inputs, results and scalar state. All are arrays, so that a compiled search can pause and resume."""

from typing import Any, NamedTuple

import numpy as np

from cfbench import Bools, Floats
from cfbench_exact.trees.jit import Records

DISTANCE_KINDS = ("manhattan", "euclidean", "cosine", "mahalanobis", "sum", "max")
MANHATTAN, EUCLIDEAN, COSINE, MAHALANOBIS, SUM, MAX = range(len(DISTANCE_KINDS))

# Distances and radii are never squared here. Node counts are floats: see `search.LEAVES_PER_NODE`.
SEARCH_STATE = np.dtype(
    [
        # Set by `driver`:
        ("distance_kind", "i8"),
        ("max_changes", "i8"),
        ("max_nodes", "f8"),
        ("relative_gap", "f8"),  # see `tolerances.compute_pruning_gap`
        ("absolute_gap", "f8"),
        ("caps_sum", "?"),  # the rows' `cost_cap` limits the sum of the tabulated costs, and not their maximum
        ("safety_factor", "f8"),  # the extra margin required of an incumbent, in units of the row's `margin_slack`
        ("softmax_scale", "f8"),  # the factor that turns a margin into a difference of logits
        ("compares_raw_sums", "?"),  # the decision rule compares float64 sums of scores with an integer base
        ("higher_class_wins_ties", "?"),
        ("is_worker", "?"),  # the search is one of the `workers` of a hard row, and does not follow the `schedule`
        # Per call sequence:
        ("total_nodes", "f8"),  # over all rows so far
        # Per row:
        ("row", "i8"),
        ("is_row_started", "?"),
        ("has_missing", "?"),
        ("row_norm", "f8"),  # Euclidean norm of the scaled row
        ("incumbent_distance", "f8"),  # infinite without an incumbent
        ("max_radius", "f8"),  # a point improves on the incumbent by more than the optimality gap if it is nearer
        ("lower_bound", "f8"),
        ("node_count", "f8"),
        ("proof_count", "i8"),  # passes that raised `lower_bound`
        ("proof_box_count", "i8"),  # `box_count` of the last such pass
        ("listed_target", "i8"),  # the target class of the active leaves at level 0, or -1
        # Per pass:
        ("seeks_feasibility", "?"),  # the pass has no radius, and ends at the first incumbent
        ("pass_radius", "f8"),  # any other pass searches for points nearer than this
        ("pass_node_limit", "f8"),  # the pass ends when `node_count` reaches this
        ("budget_fraction", "f8"),  # the bounds prune with this fraction of a node's budget; a proof needs 1
        ("uses_decomposition", "?"),
        ("is_local", "?"),  # the pass searches only the box spanned by the row and the incumbent
        ("box_count", "i8"),
        ("is_exhaustive", "?"),  # no box was dropped for lack of nodes or stack space
        ("target", "i8"),
        ("competing_count", "i8"),  # the number of competing classes
        ("stack_size", "i8"),
        ("stack_bottom", "i8"),  # other workers have taken the boxes below this index
    ],
    align=True,
)


ROW_FEATURE = np.dtype(
    [
        ("value", "f8"),
        ("low", "f8"),
        ("high", "f8"),  # the range to which the feature may move
        ("can_stay", "?"),  # the value is allowed, even outside that range, unless it breaks a rule
        ("has_formula", "?"),  # the feature is one of `Couplings.derived`, and neither it nor an input is missing
        ("step_origin", "f8"),  # a value of the feature's step grid
    ],
    align=True,
)
ROW_SETTINGS = np.dtype(
    [
        ("margin_slack", "f8"),  # the most that rounding can change a margin
        ("link_slack", "f8"),  # the part of it that is not due to the sum over trees
        ("min_soft_margin", "f8"),  # see `active_leaves._build_tangent`; -inf unless under a softmax
        ("cost_cap", "f8"),  # tabulated costs must stay below this; infinite except while breaking ties
        ("min_change_cost", "f8"),  # where tabulated costs are summed, the least that a change adds; else 0
    ],
    align=True,
)
ROW_RESULT = np.dtype(
    [
        ("incumbent_distance", "f8"),  # infinite without an incumbent; a finite value beforehand is a warm start
        ("lower_bound", "f8"),  # a positive value beforehand is a bound that is known already
        ("max_radius", "f8"),
        ("pass_radius", "f8"),
        ("node_count", "f8"),  # these three are those of `SEARCH_STATE`
        ("seconds", "f8"),  # complete only under a time limit
        ("target", "i8"),  # the target class for which the search found the incumbent, or -1
        ("is_near_tie", "?"),  # the incumbent's margin is within rounding of 0: only the native model can confirm it
        ("is_solved", "?"),  # the incumbent is optimal, or the row is infeasible
    ],
    align=True,
)


class RowBatch(NamedTuple):
    """The rows to explain and their results. The first axis of each array is the row."""

    features: Records
    settings: Records
    """Records of `ROW_FEATURE`, one for each feature, and one of `ROW_SETTINGS`."""
    category_costs: Floats
    """The cost of each category of each categorical feature; infinite if it is not allowed."""
    knots: Records
    """See `cost_table`. Empty except for the "sum" and "max" geometries."""
    rule_bounds: Floats
    """The right-hand side of each rule in `Couplings`."""
    excluded_sets: Bools
    """See `exclusions`."""
    targets: Bools
    min_margins: Floats
    """See `targets.Margins`."""
    incumbents: Floats
    results: Records
    """A record of `ROW_RESULT`."""

    def select_rows(self, rows: slice) -> RowBatch:
        """Return views of a slice of the rows."""
        arrays: tuple[Any, ...] = self
        return RowBatch(*(array[rows] for array in arrays))
