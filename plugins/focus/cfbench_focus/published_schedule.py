"""The schedule of the published algorithm: every run starts at the row, with hyperparameters shared by all rows.

The papers select a cell's hyperparameters by the fewest missed rows, then the smallest mean distance.
`select_config` applies that criterion to a small grid, on training rows.
"""

from itertools import product

import numpy as np

from cfbench import Problem
from cfbench_focus.feasibility import is_relaxation_feasible
from cfbench_focus.params import FocusParams
from cfbench_focus.schedule import RETRY_STAGES, RestartConfig, Schedule
from cfbench_focus.search import Search

# The selection uses the first SAMPLE_SIZE possibly feasible rows among POOL_SIZE random training rows.
SAMPLE_SIZE, POOL_SIZE = 32, 256
# A run's time is proportional to the node count, so a model with more nodes than this gets a smaller sample.
FULL_SAMPLE_NODE_COUNT, MIN_SAMPLE_SIZE = 20_000, 8
# A greedy selection from 48 combinations, on training rows of COMPAS, German credit, Adult and Wine.
# The first is the best single one, and the default without training rows.
CONFIG_GRID = (
    RestartConfig(3, 0.4, 0.06, 0.04, "vote"),
    RestartConfig(12, 1.2, 0.015, 0.04, "vote"),
    RestartConfig(3, 1.2, 0.25, 0.04, "vote"),
    RestartConfig(6, 0.4, 0.015, 0.012, "vote"),
    RestartConfig(12, 1.2, 0.25, 0.04, "vote"),
    RestartConfig(3, 0.4, 0.25, 0.012, "vote"),
    RestartConfig(12, 0.4, 0.015, 0.04, "vote"),
    RestartConfig(3, 0.4, 0.015, 0.04, "vote"),
)


def _make_retry_stage(
    sigmas: tuple[float, ...], temperatures: tuple[float, ...], learning_rates: tuple[float, ...]
) -> tuple[RestartConfig, ...]:
    grid = product(sigmas, temperatures, learning_rates)
    return tuple(RestartConfig(sigma, temperature, 0, rate) for sigma, temperature, rate in grid)


WIDE_RETRY_STAGES = (
    _make_retry_stage(sigmas=(0.5, 3, 12, 40), temperatures=(0.3,), learning_rates=(0.1, 1)),
    _make_retry_stage(sigmas=(0.2, 1.5, 5, 8, 20, 100), temperatures=(0.1, 3), learning_rates=(0.02, 0.3, 3)),
)


def select_config(problem: Problem, params: FocusParams, engine: str) -> RestartConfig:
    """Return the best entry of `CONFIG_GRID` on a sample of `problem.rows`, which are training rows."""
    pool = problem.select(np.random.default_rng(problem.seed).permutation(len(problem.rows))[:POOL_SIZE])
    sample_size = np.clip(SAMPLE_SIZE * FULL_SAMPLE_NODE_COUNT // len(problem.table.left), MIN_SAMPLE_SIZE, SAMPLE_SIZE)
    sample = pool.select(np.flatnonzero(is_relaxation_feasible(pool))[:sample_size])
    schedule = Schedule(sample, params, engine, uses_row_margins=False)
    if len(sample.rows) == 0 or schedule.has_all_hyperparameters(params.get_specified()):
        return CONFIG_GRID[0]
    specs = [schedule.resolve_run(config, params) for config in CONFIG_GRID]
    _, distances = schedule.search.evaluate_specs(specs, np.arange(len(sample.rows)))
    is_found = np.isfinite(distances)
    # Between equal counts of found rows, the sum of distances ranks as the mean does.
    return CONFIG_GRID[np.lexsort((distances.sum(axis=1, where=is_found), -is_found.sum(axis=1)))[0]]


def run_published(problem: Problem, params: FocusParams, engine: str, config: RestartConfig | None) -> Search:
    """Run `config` on all rows. Unless `params` specifies all hyperparameters, retry the missed rows."""
    schedule = Schedule(problem, params, engine, uses_row_margins=False)
    schedule.run_user_params(config or CONFIG_GRID[0])
    if not schedule.has_all_hyperparameters(params.get_specified()):
        schedule.retry_missed_rows((*RETRY_STAGES, *WIDE_RETRY_STAGES))
    return schedule.search
