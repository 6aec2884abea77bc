"""Resolve the user's parameters and scale-free defaults into runs. A specified value holds in all runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cfbench import Bools, Floats, Problem
from cfbench_focus.descent import LoopOptions
from cfbench_focus.feasibility import is_relaxation_feasible
from cfbench_focus.params import MAX_VALUE, FocusParams, RunParams
from cfbench_focus.scales import Scales
from cfbench_focus.search import RunSpec, Search, Start
from cfbench_focus.soft_forest import Leaves, is_single_tree
from cfbench_focus.state import Hyperparameters

# The iteration limit of random restarts and warm starts, where many short runs outperform a few long ones.
SHORT_RUN_ITERATIONS = 250


class RestartConfig(NamedTuple):
    """Default hyperparameters, in units of 1 / length, 1 / margin, 1 / distance and length (see `Scales`)."""

    sigma: float
    temperature: float
    distance_weight: float
    learning_rate: float
    leaves: Leaves = "score"
    start: Start = "row"
    length_quantile: float | None = 0.5
    """The argument of `Scales.get_length`. If None, the incumbent's largest change and its distance are the units."""


# For missed rows: smoother splits and little or no distance weight, from the row.
RETRY_STAGES = (
    (RestartConfig(2, 1, 0.01, 0.04),),
    (
        RestartConfig(1, 1, 0, 0.04),
        RestartConfig(6, 1, 0, 0.04),
        RestartConfig(4, 1, 0, 0.1, length_quantile=0.0),
        RestartConfig(2, 1, 0, 0.02, length_quantile=1.0),
    ),
)


class Schedule:
    """Executes `RestartConfig`s on one problem; `search` holds the results.

    With `uses_row_margins`, the unit of the temperature depends on the row. Otherwise all rows share it.
    """

    def __init__(self, problem: Problem, params: FocusParams, engine: str, *, uses_row_margins: bool) -> None:
        self.problem = problem
        self.params = params
        self.engine = engine
        self.uses_row_margins = uses_row_margins
        self.search = Search(problem)
        self.scales = Scales(problem)

    def has_all_hyperparameters(self, specified: dict[str, Any]) -> bool:
        unused = {"temperature"} if is_single_tree(self.problem.table) else set()
        return set(Hyperparameters._fields) <= specified.keys() | unused

    def run_user_params(self, defaults: RestartConfig) -> None:
        """Run the main parameters and `alternatives` on all rows, then each of `fallbacks` on the missed rows."""
        params, search = self.params, self.search
        search.execute_runs([self.resolve_run(defaults, run) for run in (params, *params.alternatives)], ~search.found)
        for fallback in params.fallbacks:
            search.execute_runs([self.resolve_run(defaults, fallback)], ~search.found)

    def retry_missed_rows(self, stages: Sequence[Sequence[RestartConfig]]) -> None:
        """Run each stage on the rows that are still missed and not provably infeasible."""
        is_retried = ~self.search.found
        is_retried[is_retried] = is_relaxation_feasible(self.problem.select(is_retried))
        for configs in stages:
            self.run_configs(configs, is_retried & ~self.search.found)

    def run_configs(self, configs: Sequence[RestartConfig], row_mask: Bools) -> None:
        if row_mask.any():
            self.search.execute_runs([self.resolve_run(config, self.params) for config in configs], row_mask)

    def resolve_run(self, config: RestartConfig, overrides: RunParams) -> RunSpec:
        """Take each parameter from `overrides`, else from the main parameters, else from `config`."""
        specified = self.params.get_specified() | overrides.get_specified()
        has_fractions = self.problem.table.rule.leaves == "fractions"
        default_leaves = config.leaves if self.problem.target.min_probability is None else "score"
        leaves: Leaves = specified.get("leaves", default_leaves) if has_fractions else "score"
        uses_adam = specified["optimizer"] == "adam"
        values = np.empty((len(self.problem.rows), len(Hyperparameters._fields)))
        is_complete = self.has_all_hyperparameters(specified)
        units = (1.0,) * values.shape[1] if is_complete else self._compute_units(config, leaves, uses_adam)
        for index, (name, unit) in enumerate(zip(Hyperparameters._fields, units, strict=True)):
            values[:, index] = specified.get(name, np.minimum(getattr(config, name) * unit, MAX_VALUE))
        is_short = isinstance(config.start, int) or config.length_quantile is None
        iterations = min(specified["iterations"], SHORT_RUN_ITERATIONS) if is_short else specified["iterations"]
        return RunSpec(values, leaves, LoopOptions(iterations, uses_adam, self.engine == "numba"), config.start)

    def _compute_units(self, config: RestartConfig, leaves: Leaves, uses_adam: bool) -> tuple[float | Floats, ...]:
        search, scales, quantile = self.search, self.scales, config.length_quantile
        length = np.maximum(
            search.changes.max(axis=1) if quantile is None else scales.get_length(quantile), 1 / MAX_VALUE
        )
        distance = np.maximum(search.distance if quantile is None else scales.distance, 1 / MAX_VALUE)
        margin = scales.get_row_margins(leaves) if self.uses_row_margins else scales.get_training_margin(leaves)[1]
        # Without Adam, a step is the learning rate times a gradient in units of 1 / length.
        return 1 / length, 1 / margin, 1 / distance, length if uses_adam else length**2
