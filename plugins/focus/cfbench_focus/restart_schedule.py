"""The schedule of `focus_multistart`: random restarts for missed rows, then local search from each incumbent.

Every entry is a run of the loop in `descent`. The constants are empirical.
"""

from itertools import cycle

import numpy as np

from cfbench import Problem
from cfbench_focus.params import FocusParams
from cfbench_focus.schedule import RETRY_STAGES, RestartConfig, Schedule
from cfbench_focus.search import Search

# (sigma, length_quantile) of the random restarts, used cyclically.
RANDOM_RESTART_SCALES = ((8, 0.5), (4, 0.0), (25, 0.5), (4, 0.5), (8, 1.0), (10, 0.25), (12, 0.5))
# Their learning rate, relative to the sigmoid's width 1 / sigma.
RANDOM_RESTART_STEP = 0.3


def _make_random_restarts(indices: range) -> tuple[RestartConfig, ...]:
    """Return runs from random points, which escape local optima of the soft model."""
    return tuple(
        RestartConfig(sigma, 1, 0, RANDOM_RESTART_STEP / sigma, start=index, length_quantile=quantile)
        for index, (sigma, quantile) in zip(indices, cycle(RANDOM_RESTART_SCALES), strict=False)
    )


INITIAL_RUN = RestartConfig(6, 1, 0.06, 0.02, "vote")
RANDOM_RESTART_STAGES = (
    _make_random_restarts(range(8)),
    _make_random_restarts(range(8, 40)),
    _make_random_restarts(range(40, 168)),
)
# A large sigma moves the incumbent along the decision boundary; a small one searches for another crossing.
REFINEMENTS = (
    RestartConfig(40, 1, 0.08, 0.08, start="incumbent", length_quantile=None),
    RestartConfig(4, 1, 0.05, 0.05, start="row", length_quantile=None),
    RestartConfig(100, 1, 0.1, 0.03, start="incumbent", length_quantile=None),
    RestartConfig(30, 1, 0.05, 0.05, start="reverted", length_quantile=None),
    RestartConfig(40, 1, 0.08, 0.08, start="incumbent", length_quantile=None),
    RestartConfig(10, 1, 0.05, 0.1, start="reverted", length_quantile=None),
    RestartConfig(25, 1, 0.01, 0.04, start="row", length_quantile=None),
    RestartConfig(100, 1, 0.1, 0.02, start="incumbent", length_quantile=None),
)
# Cosine distance is 0 on the ray through x. A large distance weight keeps z near that ray, at any norm.
COSINE_REFINEMENT = RestartConfig(1, 1, 1, 0.01)


def run_multistart(problem: Problem, params: FocusParams, engine: str) -> Search:
    """Run the user's parameters and, unless they specify all hyperparameters, the rest of the schedule."""
    schedule = Schedule(problem, params, engine, uses_row_margins=True)
    schedule.run_user_params(INITIAL_RUN)
    if schedule.has_all_hyperparameters(params.get_specified()):
        return schedule.search
    schedule.retry_missed_rows((*RETRY_STAGES, *RANDOM_RESTART_STAGES))
    _refine_incumbents(schedule)
    geometry = problem.distance.geometry
    if geometry is not None and geometry.kind == "cosine":
        schedule.run_configs([COSINE_REFINEMENT], schedule.search.found)
    return schedule.search


def _refine_incumbents(schedule: Schedule) -> None:
    """Run `REFINEMENTS` in order, each from the incumbents that the previous ones leave.

    Threads without a row of their own run the following refinements speculatively. Such a result is used only if no
    incumbent has changed before its turn, so the outcome does not depend on the number of threads.
    """
    search = schedule.search
    rows = np.flatnonzero(search.found)
    pending = list(REFINEMENTS) if len(rows) else []
    while pending:
        configs = pending[: max(schedule.problem.threads // len(rows), 1)]
        specs = [schedule.resolve_run(config, schedule.params) for config in configs]
        for points, distance in zip(*search.evaluate_specs(specs, rows), strict=True):
            del pending[0]
            if search.update_incumbents(rows, points, distance):
                break
