"""The arrays of a compiled search, in two groups: the shared model, and one thread's preallocated memory."""

from typing import NamedTuple

import numpy as np

from cfbench import Floats, Grid, Ints, Nodes
from cfbench_exact.trees.active_leaves import ActiveLeaves, allocate_active_leaves
from cfbench_exact.trees.couplings import Couplings, copy_couplings
from cfbench_exact.trees.domain import Domain, copy_domain, get_box_size
from cfbench_exact.trees.knapsack import Knapsack, allocate_knapsack
from cfbench_exact.trees.leaves import Leaves, Scores
from cfbench_exact.trees.mahalanobis import Metric, QuadraticProgram, allocate_program
from cfbench_exact.trees.margin_bound import MarginBound, allocate_margin_bound

MAX_STACK_SIZE = 1000


class Ensemble(NamedTuple):
    """The model. Read-only, and shared by all threads."""

    nodes: Nodes
    grid: Grid
    leaves: Leaves
    scores: Scores


class Stack(NamedTuple):
    """The open nodes of the depth-first search; the last is next."""

    boxes: Floats
    levels: Ints
    """For each box, the level of `ActiveLeaves` that it inherits."""
    price_sources: Ints
    """For each box, the stack index under which an ancestor saved its prices (see `links`), or -1."""
    root_box: Floats
    """All points that the row's constraints allow."""


class Workspace(NamedTuple):
    """One thread's memory."""

    domain: Domain
    stack: Stack
    active_leaves: ActiveLeaves
    margin_bound: MarginBound
    knapsack: Knapsack
    point: Floats
    class_sums: Floats
    """Buffers for `cfbench.classify`."""


class Extensions(NamedTuple):
    """One thread's memory for all but the plainest problems. It shares `metric`."""

    metric: Metric
    program: QuadraticProgram
    couplings: Couplings


def allocate_extensions(metric: Metric, couplings: Couplings) -> Extensions:
    return Extensions(metric, allocate_program(metric), copy_couplings(couplings))


def allocate_workspace(ensemble: Ensemble, domain: Domain) -> Workspace:
    """Allocate one thread's workspace, with its own copy of `domain`."""
    box_size = get_box_size(domain)
    class_count = len(ensemble.scores.base)
    return Workspace(
        domain=copy_domain(domain),
        stack=Stack(
            boxes=np.empty((MAX_STACK_SIZE, box_size)),
            levels=np.empty(MAX_STACK_SIZE, np.int64),
            price_sources=np.empty(MAX_STACK_SIZE, np.int64),
            root_box=np.empty(box_size),
        ),
        active_leaves=allocate_active_leaves(ensemble.leaves, len(ensemble.nodes.left), class_count - 1),
        margin_bound=allocate_margin_bound(domain, ensemble.leaves, ensemble.scores),
        knapsack=allocate_knapsack(domain),
        point=np.empty(len(domain.features)),
        class_sums=np.empty(len(ensemble.nodes.base)),
    )
