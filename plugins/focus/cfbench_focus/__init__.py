"""FOCUS: gradient descent on a tree ensemble whose splits are replaced by sigmoids.

From the outside in:

- `published_schedule` and `restart_schedule` list the runs of `focus` and `focus_multistart`. `schedule` and `scales`
  resolve their hyperparameters.
- `search` divides runs into blocks, and keeps each row's nearest result.
- `descent` is the optimisation loop, on the arrays of `state` and `columns`, in the vector type of `simd`.
- It takes gradients from `soft_gradient` or `tensorflow_engine` (both on `soft_forest`) and from `distance_kernels` or
  `distance_callback`, steps with `optimizer` and `rules`, and predicts with `hard_forest`.
- `targets` extends the loss to target intervals and minimum probabilities.

References
----------
Lucic, Oosterhuis, Haned and de Rijke (2022). FOCUS: Flexible Optimizable Counterfactual Explanations for Tree
Ensembles.

Morita (2023). [Re] FOCUS. doi:10.5281/zenodo.8173678. Equation and table numbers refer to this paper.
"""

from abc import abstractmethod
from importlib.util import find_spec
from typing import TYPE_CHECKING, ClassVar

import cfbench
from cfbench import Range
from cfbench_focus.params import FocusParams

if TYPE_CHECKING:
    from cfbench_focus.schedule import RestartConfig
    from cfbench_focus.search import Search

SEARCH_SPACES = {
    "default": {
        "sigma": Range(0.5, 300, log=True),
        "temperature": Range(0.02, 50, log=True),
        "distance_weight": Range(1e-4, 1, log=True),
        "learning_rate": Range(2e-4, 0.05, log=True),
    },
    # Table 9 of Morita 2023.
    "paper": {
        "sigma": Range(1, 20, step=1),
        "temperature": Range(1, 20, step=1),
        "distance_weight": Range(0.01, 0.1, step=0.01),
        "learning_rate": Range(0.001, 0.01, step=0.001),
    },
}


class _FocusBase(cfbench.Explainer):
    """The parameters, engines and batching that both explainers share."""

    Params = FocusParams
    citation = """@inproceedings{lucic2022focus,
        title = {{FOCUS}: Flexible Optimizable Counterfactual Explanations for Tree Ensembles},
        author = {Lucic, Ana and Oosterhuis, Harrie and Haned, Hinda and de Rijke, Maarten},
        booktitle = {AAAI Conference on Artificial Intelligence},
        year = {2022}
    }"""
    libraries = ("numba",)
    needs = frozenset({"trees"})
    accepts = frozenset({"regression", "min_probability", "weights", "steps", "ordered", "transitions", "rules"})
    batch_rows = 512
    warm_up_seconds = 120
    # The values of `needs_extensions` for which this process has the kernels.
    _warm_specializations: ClassVar[set[bool]] = set()

    params: FocusParams

    @abstractmethod
    def _search_batch(self, problem: cfbench.Problem, engine: str) -> Search:
        """Run the explainer's schedule on all of `problem.rows`."""

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        import numpy as np

        engine = self._select_engine(problem)
        points, found = np.array(problem.rows), np.zeros(len(problem.rows), dtype=bool)
        # A row can have many simultaneous runs, so batching bounds the memory.
        batch_size = self.batch_rows * problem.threads
        for rows in (slice(start, start + batch_size) for start in range(0, len(points), batch_size)):
            search = self._search_batch(problem.select(rows), engine)
            points[rows], found[rows] = search.points, search.found
        return cfbench.Candidates(points, found=found)

    def warm_up(self, problem: cfbench.Problem) -> None:
        """Load or compile the kernels, by one iteration on one row."""
        from cfbench_focus.descent import needs_extensions
        from cfbench_focus.feasibility import is_relaxation_feasible

        is_warm = needs_extensions(problem) in self._warm_specializations
        # XLA compiles each model separately.
        if len(problem.rows) == 0 or (is_warm and self._select_engine(problem) == "numba"):
            return
        row = problem.select(slice(1))
        type(self)(self.params.model_copy(update={"iterations": 1, "alternatives": (), "fallbacks": ()})).explain(row)
        is_relaxation_feasible(row)
        self._warm_specializations.add(needs_extensions(problem))

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, Range]:
        from cfbench_focus.soft_forest import is_single_tree

        if name not in SEARCH_SPACES:
            raise cfbench.unknown_name("search space", name, SEARCH_SPACES)
        unused = "temperature" if is_single_tree(problem.table) else None
        return {parameter: values for parameter, values in SEARCH_SPACES[name].items() if parameter != unused}

    def _select_engine(self, problem: cfbench.Problem) -> str:
        """Resolve `engine`. Raise `Unsupported` if the parameters do not suit the problem or need a missing library."""
        params, distance = self.params, problem.distance
        has_votes = any(run.leaves == "vote" for run in (params, *params.alternatives, *params.fallbacks))
        if has_votes and problem.table.rule.leaves in ("margins", "values"):
            raise cfbench.Unsupported('regressors and boosted trees have no votes: set leaves = "score", or omit it')
        is_differentiable = distance.defines("gradient") or distance.defines("tensor")
        if distance.geometry is not None and distance.geometry.breaks_ties and not is_differentiable:
            raise cfbench.Unsupported(f"it needs a distance with a gradient, which {distance.name!r} lacks")
        needs_autodiff = params.engine == "auto" and distance.defines("tensor") and not distance.defines("gradient")
        if params.engine != "tensorflow" and not needs_autodiff:
            return "numba"
        if find_spec("tensorflow") is None:
            cause = f"the gradient of the distance {distance.name!r}" if needs_autodiff else 'engine = "tensorflow"'
            raise cfbench.Unsupported(f"{cause} needs TensorFlow, which is not installed (Python 3.15 has no build)")
        return "tensorflow"


class Focus(_FocusBase):
    """Gradient descent on a soft version of the trees, from the row (Lucic et al. 2022)."""

    name = "focus"
    _config: RestartConfig | None = None

    def fit(self, problem: cfbench.Problem) -> None:
        """Select the hyperparameters that `params` omits, on a sample of the training rows."""
        from cfbench_focus.published_schedule import select_config

        self._config = select_config(problem, self.params, self._select_engine(problem))

    def _search_batch(self, problem: cfbench.Problem, engine: str) -> Search:
        from cfbench_focus.published_schedule import run_published

        return run_published(problem, self.params, engine, self._config)


class FocusMultistart(_FocusBase):
    """FOCUS with warm starts and random restarts: this project's extension, not the published method."""

    name = "focus_multistart"

    def _search_batch(self, problem: cfbench.Problem, engine: str) -> Search:
        from cfbench_focus.restart_schedule import run_multistart

        return run_multistart(problem, self.params, engine)


@cfbench.hookimpl
def cfbench_explainers() -> list[type[cfbench.Explainer]]:
    return [Focus, FocusMultistart]
