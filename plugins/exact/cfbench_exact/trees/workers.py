"""One pass over a hard row, divided among workers that each search a subtree.

A pass advances in *rounds*. In a round, each worker searches for a quota of nodes, on any thread and without reading
what the others write. Between rounds, the workers share their best incumbent, and new workers take over the oldest
open boxes of the others. The result therefore does not depend on the number of threads.
"""

import time
from dataclasses import dataclass

import numpy as np

from cfbench_exact.trees.jit import Record
from cfbench_exact.trees.preparation import PreparedSearch
from cfbench_exact.trees.search import advance_search
from cfbench_exact.trees.stack import start_subtree
from cfbench_exact.trees.state import RowBatch
from cfbench_exact.trees.variants import Memory, Variant, allocate_memory

# Starting a worker counts as this many nodes, plus one per this many leaves.
START_NODE_COUNT = 20
START_LEAVES_PER_NODE = 1000


@dataclass(frozen=True)
class PassPlan:
    """What a pass searches, and how."""

    radius: float
    """Infinite for a feasibility pass."""
    uses_decomposition: bool = False
    budget_fraction: float = 1.0
    is_local: bool = False
    """The pass searches only the box spanned by the row and the incumbent."""
    max_nodes: float = np.inf


class Worker:
    """A resumable depth-first search for one target class. It writes incumbents to a batch of its own."""

    def __init__(self, search: PreparedSearch, row: RowBatch, memory: Memory, plan: PassPlan, target: int) -> None:
        self.ensemble = search.model.ensemble
        self.memory = memory
        self.batch = row._replace(incumbents=row.incumbents.copy(), results=row.results.copy())
        self.states = search.states.copy()
        self.state: Record = self.states[0]
        self.state["is_worker"] = self.state["is_exhaustive"] = True
        self.state["target"] = target
        self.state["pass_radius"], self.state["seeks_feasibility"] = plan.radius, plan.radius == np.inf
        self.state["uses_decomposition"], self.state["budget_fraction"] = plan.uses_decomposition, plan.budget_fraction
        self.state["is_local"] = plan.is_local
        self.seconds = 0.0
        start_subtree(self.states, self.batch, self.ensemble, memory.workspace, memory.extensions)

    @property
    def open_box_count(self) -> int:
        return int(self.state["stack_size"] - self.state["stack_bottom"])

    def search_round(self, node_quota: float) -> None:
        """Search for one round. `state["node_count"]` and `seconds` are then those of this round."""
        start_time = time.perf_counter()
        self.state["node_count"] = 0.0
        advance_search(self.states, self.batch, self.ensemble, *self.memory, 1, node_quota)
        self.seconds = time.perf_counter() - start_time

    def take_box_from(self, other: Worker) -> None:
        """Replace this new worker's root box by the oldest open box of `other`, with the prices that it inherits."""
        stack, other_stack = self.memory.workspace.stack, other.memory.workspace.stack
        bottom = other.state["stack_bottom"]
        other.state["stack_bottom"] += 1
        stack.boxes[0] = other_stack.boxes[bottom]
        if (source := other_stack.price_sources[bottom]) >= 0:
            assert self.memory.decomposition and other.memory.decomposition
            store, other_store = self.memory.decomposition.store, other.memory.decomposition.store
            count = store.saved_counts[0] = other_store.saved_counts[source]
            store.saved[0, :count] = other_store.saved[source, :count]
            stack.price_sources[0] = 0


class WorkerFactory:
    """Starts the workers of all rows, and reuses the memory of those that have finished."""

    def __init__(self, search: PreparedSearch, variant: Variant) -> None:
        self.search = search
        self.variant = variant
        self.leaf_count = len(search.model.ensemble.leaves.node)
        self.unused_memory: list[Memory] = []

    def start_worker(self, row: RowBatch, plan: PassPlan, target: int) -> Worker:
        memory = self.unused_memory.pop() if self.unused_memory else allocate_memory(self.search, self.variant, True)
        return Worker(self.search, row, memory, plan, target)

    def release_worker(self, worker: Worker) -> None:
        self.unused_memory.append(worker.memory)


class Pass:
    """The workers of one pass over `row`, a batch of one row that holds the best incumbent of all passes."""

    def __init__(self, plan: PassPlan, row: RowBatch, factory: WorkerFactory) -> None:
        self.plan = plan
        self.row = row
        self.result: Record = row.results[0]
        self.factory = factory
        # The incumbent's target class is the likeliest to give a better one, so it goes first.
        targets, incumbent_target = np.flatnonzero(row.targets[0]).tolist(), self.result["target"]
        self.waiting_targets: list[int] = sorted(targets, key=lambda target: target != incumbent_target)
        if plan.is_local and incumbent_target >= 0:
            del self.waiting_targets[1:]
        self.workers: list[Worker] = []
        self.node_count = 0.0
        self.is_exhaustive = True
        """No box has been dropped."""

    @property
    def is_finished(self) -> bool:
        return not (self.workers or self.waiting_targets)

    def start_round(self, worker_count: int) -> list[Worker]:
        """Return up to `worker_count` workers, which all know the row's incumbent."""
        while self.waiting_targets and len(self.workers) < worker_count:
            self._add_worker(self.waiting_targets.pop(0))
        while len(self.workers) < worker_count:
            busiest = max(self.workers, key=lambda worker: worker.open_box_count)
            if busiest.open_box_count < 2:
                break
            self._add_worker(busiest.state["target"]).take_box_from(busiest)
        for worker in self.workers:
            for name in ("incumbent_distance", "max_radius"):
                worker.state[name] = self.result[name]
        return list(self.workers)

    def finish_round(self) -> None:
        """Collect the workers' incumbents and node counts, and release those without an open box."""
        for worker in list(self.workers):
            self._count_nodes(worker.state["node_count"])
            if worker.state["incumbent_distance"] < self.result["incumbent_distance"]:
                self.row.incumbents[:] = worker.batch.incumbents
                for name in ("incumbent_distance", "max_radius", "target", "is_near_tie"):
                    self.result[name] = worker.batch.results[0][name]
            if worker.open_box_count == 0:
                self.is_exhaustive &= bool(worker.state["is_exhaustive"])
                self.workers.remove(worker)
                self.factory.release_worker(worker)

    def drop_open_boxes(self) -> None:
        """End the pass. If it had any left, it proves nothing."""
        self.is_exhaustive &= self.is_finished
        for worker in self.workers:
            self.factory.release_worker(worker)
        self.workers, self.waiting_targets = [], []

    def _add_worker(self, target: int) -> Worker:
        self._count_nodes(START_NODE_COUNT + self.factory.leaf_count / START_LEAVES_PER_NODE)
        self.workers.append(self.factory.start_worker(self.row, self.plan, target))
        return self.workers[-1]

    def _count_nodes(self, count: float) -> None:
        self.node_count += count
        self.result["node_count"] += count
