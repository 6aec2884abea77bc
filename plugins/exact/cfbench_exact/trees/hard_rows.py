"""Continues the rows that `schedule` leaves unsolved, with the passes of `planning` and on all threads.

Each row has one bounding and one heuristic pass under way, which take turns by rounds and share the incumbent.
"""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cfbench_exact.limits import SearchLimits
from cfbench_exact.trees.jit import Record
from cfbench_exact.trees.planning import Planner
from cfbench_exact.trees.state import RowBatch
from cfbench_exact.trees.workers import Pass, Worker, WorkerFactory

# A worker's quota in one round.
NODES_PER_ROUND = 400.0
# Under a node limit, a row gets one more worker each time that it has used this many nodes. More workers than threads
# cost time, but a number that followed the threads would change the result.
NODES_PER_WORKER = 5000.0
MAX_WORKERS = 64
# Each worker has buffers for the whole ensemble, so a large one gets fewer workers.
MAX_LEAVES_OF_ALL_WORKERS = 2**22

# The heuristic passes' share of a row's nodes, before and after the first incumbent.
FIRST_INCUMBENT_SHARE = 0.2
HEURISTIC_SHARE = 0.12


class RowSearch:
    """The search of one hard row. It writes to `row`, a batch of that row alone."""

    def __init__(self, row: RowBatch, factory: WorkerFactory, limits: SearchLimits, threads: int) -> None:
        self.row = row
        self.result: Record = row.results[0]
        self.factory = factory
        self.limits = limits
        self.threads = threads
        self.is_warm_started = self.has_incumbent and self.result["node_count"] == 0
        """All nodes then go to heuristic passes."""
        self.planner = Planner(self.result, factory.search.states[0]["distance_kind"])
        self.bounding_pass = Pass(self.planner.plan_bounding_pass(None, self.remaining_nodes), row, factory)
        self.heuristic_pass = Pass(self.planner.plan_heuristic_pass(None), row, factory)
        self.current_pass = self.bounding_pass
        self.finished_heuristic_nodes = 0.0

    @property
    def has_incumbent(self) -> bool:
        return bool(self.result["incumbent_distance"] < np.inf)

    @property
    def remaining_nodes(self) -> float:
        """The nodes within the limits. A time limit is converted at the row's speed so far."""
        node_count, seconds, max_seconds = self.result["node_count"], self.result["seconds"], self.limits.max_seconds
        max_nodes = self.limits.max_nodes
        if max_seconds is not None and seconds > 0:
            max_nodes = min(max_nodes, max(node_count, 1.0) * max_seconds / seconds)
        return max(float(max_nodes - node_count), 0.0)

    @property
    def is_finished(self) -> bool:
        return bool(self.result["is_solved"] or self.remaining_nodes == 0)

    def start_round(self) -> list[tuple[Worker, float]]:
        """Choose the pass whose turn it is, and return its workers, each with its quota of nodes."""
        share = 1.0 if self.is_warm_started else HEURISTIC_SHARE if self.has_incumbent else FIRST_INCUMBENT_SHARE
        heuristic_nodes = self.finished_heuristic_nodes + self.heuristic_pass.node_count
        is_heuristic = self.is_warm_started or heuristic_nodes < share * self.result["node_count"]
        self.current_pass = self.heuristic_pass if is_heuristic else self.bounding_pass
        remaining_nodes = self.remaining_nodes
        workers = self.current_pass.start_round(self._count_workers())
        return [(worker, min(NODES_PER_ROUND, max(remaining_nodes / len(workers), 1.0))) for worker in workers]

    def finish_round(self, seconds: float) -> None:
        """Collect the round's results, and replace the passes that have ended."""
        self.result["seconds"] += seconds
        self.current_pass.finish_round()
        self._record_proof(self.current_pass)
        bounding_pass, heuristic_pass = self.bounding_pass, self.heuristic_pass
        if self._has_ended(bounding_pass):
            bounding_pass.drop_open_boxes()
            plan = self.planner.plan_bounding_pass(bounding_pass, self.remaining_nodes)
            self.bounding_pass = Pass(plan, self.row, self.factory)
        if self._has_ended(heuristic_pass):
            heuristic_pass.drop_open_boxes()
            self.finished_heuristic_nodes += heuristic_pass.node_count
            self.heuristic_pass = Pass(self.planner.plan_heuristic_pass(heuristic_pass), self.row, self.factory)

    def _count_workers(self) -> int:
        count = 1 + self.result["node_count"] // NODES_PER_WORKER if self.limits.max_seconds is None else self.threads
        return int(min(count, MAX_WORKERS, max(MAX_LEAVES_OF_ALL_WORKERS // self.factory.leaf_count, 2)))

    def _has_ended(self, each_pass: Pass) -> bool:
        has_reached_goal = each_pass.plan.radius == np.inf and self.has_incumbent
        is_at_limit = each_pass.node_count >= each_pass.plan.max_nodes or self.is_finished
        return each_pass.is_finished or has_reached_goal or is_at_limit

    def _record_proof(self, each_pass: Pass) -> None:
        plan, result = each_pass.plan, self.result
        if each_pass.is_finished and each_pass.is_exhaustive and plan.budget_fraction == 1 and not plan.is_local:
            if plan.radius < np.inf:
                result["lower_bound"] = max(result["lower_bound"], min(plan.radius, result["max_radius"]))
            elif not self.has_incumbent:
                result["lower_bound"] = np.inf
        result["is_solved"] = result["lower_bound"] >= (result["max_radius"] if self.has_incumbent else np.inf)


def search_hard_rows(batch: RowBatch, factory: WorkerFactory, limits: SearchLimits, threads: int) -> None:
    """Continue the unsolved rows up to the `limits`. Rows overlap where one has too few workers for the `threads`."""
    waiting_rows = deque(np.flatnonzero(~batch.results["is_solved"]).tolist())
    searches: list[RowSearch] = []
    with ThreadPoolExecutor(threads) as executor:
        while searches or waiting_rows:
            start_time = time.perf_counter()
            rounds: list[list[tuple[Worker, float]]] = []
            # With two workers for each further thread, few threads wait for the slowest at the end of a round. Later
            # rows pause once the earlier ones have that many, which limits the workers in memory.
            while sum(map(len, rounds)) < 2 * threads - 1:
                if len(rounds) < len(searches):
                    rounds.append(searches[len(rounds)].start_round())
                elif waiting_rows:
                    row = waiting_rows.popleft()
                    search = RowSearch(batch.select_rows(slice(row, row + 1)), factory, limits, threads)
                    searches += [] if search.is_finished else [search]
                else:
                    break
            tasks = [task for row_tasks in rounds for task in row_tasks]
            map_tasks = executor.map if min(threads, len(tasks)) > 1 else map
            list(map_tasks(lambda task: task[0].search_round(task[1]), tasks))

            # The rows share the round's time in proportion to that of their workers.
            round_seconds = time.perf_counter() - start_time
            worker_seconds = [sum(worker.seconds for worker, _ in row_tasks) for row_tasks in rounds]
            for search, seconds in zip(searches, worker_seconds, strict=False):
                search.finish_round(round_seconds * seconds / sum(worker_seconds))
            searches = [search for search in searches if not search.is_finished]
