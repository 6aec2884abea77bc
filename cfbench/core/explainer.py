"""What an explainer is given, declares and returns."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pydantic

from cfbench.core.cell_info import CellInfo
from cfbench.utils.validation import Params

if TYPE_CHECKING:
    from cfbench.core.problem import Problem
    from cfbench.utils.arrays import Bools, Floats

_warmed_up: set[type] = set()


@dataclass(frozen=True)
class Range:
    """The values that `cfbench tune` may try for one parameter.

    Attributes
    ----------
    low, high : float
        The ends of the closed range. A parameter annotated as `int` gets integers.
    step : float or None
        If set, only `low` plus a multiple of `step` is tried.
    log : bool
        Whether to sample on a logarithmic scale.
    """

    low: float
    high: float
    step: float | None = None
    log: bool = False


@dataclass(frozen=True)
class Candidates:
    """An explainer's candidates, with its claims about them.

    Attributes
    ----------
    points : ndarray of shape (row_count, feature_count) or (row_count, count, feature_count)
        One candidate for each row, or several. A row's nearest valid candidate is its counterfactual.
    found : ndarray of bool, shape (row_count,) or (row_count, count), optional
        Where `points` holds a candidate; by default everywhere. Validation decides whether it counts.
    infeasible : ndarray of bool, shape (row_count,), optional
        Where it is proved that no counterfactual exists.
    timed_out : ndarray of bool, shape (row_count,), optional
        Where the explainer's own time limit ended the search without a candidate.
    lower_bound : ndarray of shape (row_count,) or (row_count, count), optional
        No counterfactual is nearer than this, in the problem's distance; NaN where unknown. With several columns,
        each after the first is the bound given the row's earlier candidates.
    """

    points: Floats
    found: Bools | None = None
    infeasible: Bools | None = None
    timed_out: Bools | None = None
    lower_bound: Floats | None = None


class Explainer(ABC):
    """A method that proposes counterfactuals.

    One instance serves a cell: `warm_up`, then `fit`, then `explain` for each batch of rows. A row's candidate must
    not depend on its batch.

    Attributes
    ----------
    name : str
        The name in a benchmark file and in `cfbench.explain`.
    Params : subclass of `cfbench.Params`
        The parameters' names, types and defaults.
    citation : str
        The BibTeX entry of the method's paper, which the report lists.
    libraries : tuple of str
        Further distributions whose version can change the candidates.
    batch_rows : int or None
        The maximum row count of one call; a cell's first batches are smaller. Results are stored per batch. With
        None, one call gets all the rows.
    wraps_explainers : bool
        It runs another explainer through `cfbench.create_explainer`, so a change to any installed one reruns it.
    stops_before_timeout : bool
        It reads `cell_info.timeout` and returns what it has in time, so a change of the timeout reruns its cells.
    warm_up_seconds : float
        Time that `warm_up` may take beyond the cell's timeout.
    alternatives_parameter : str
        The parameter, if `Params` has it, in which `cfbench tune` lists further parameter sets to run on every row.
    fallbacks_parameter : str
        The parameter, if `Params` has it, in which `cfbench tune` lists parameter sets to try on missed rows.
    provides_proofs : bool
        Its lower bounds and `infeasible` are proofs. This counts only on a built-in class that sets it itself; for
        any other explainer the user must set `trust_proofs`.
    needs : frozenset of str
        What it needs of the model and the distance; docs/plugins.md lists the names. A problem that lacks one is
        declined. An explainer that sets this is suggested when another declines.
    accepts : frozenset of str
        The kinds of target and the options that it handles; docs/plugins.md lists the names. A problem that uses any
        other is declined, except that without "count" the explainer is asked for one candidate per row.
    params : Params
        The validated parameter values.
    cell_info : CellInfo
        The cell's labels and the benchmark file's directory, set before `warm_up`.
    """

    name: ClassVar[str]
    Params: ClassVar[type[Params]] = Params
    citation: ClassVar[str] = ""
    libraries: ClassVar[tuple[str, ...]] = ()
    batch_rows: ClassVar[int | None] = 256
    wraps_explainers: ClassVar[bool] = False
    stops_before_timeout: ClassVar[bool] = False
    warm_up_seconds: ClassVar[float] = 0
    alternatives_parameter: ClassVar[str] = "alternatives"
    fallbacks_parameter: ClassVar[str] = "fallbacks"
    provides_proofs: ClassVar[bool] = False
    needs: ClassVar[frozenset[str]] = frozenset()
    accepts: ClassVar[frozenset[str]] = frozenset()

    params: Any
    cell_info: CellInfo = CellInfo()

    def __init__(self, params: pydantic.BaseModel | None = None) -> None:
        self.params = self.Params() if params is None else params

    @abstractmethod
    def explain(self, problem: Problem) -> Floats | Candidates:
        """Return candidates for each of `problem.rows`. Raise `cfbench.Unsupported` to decline, with the reason."""

    def fit(self, problem: Problem) -> None:  # noqa: B027
        """Optional: learn from the training data, once for a cell, before the first call of `explain`.

        Its time is reported as `fit_seconds`, and counts against the cell's timeout. Each worker process that shares
        a cell fits its own instance, so the result must depend only on the problem, its seed and the parameters.

        Parameters
        ----------
        problem
            Its `rows` are the training rows that are not in their target class, and may be empty. It holds no row
            to explain.
        """

    def warm_up(self, problem: Problem) -> None:
        """Import and compile, outside the timer, before `fit`.

        By default each process fits a throwaway instance once, and explains one row with it.

        Parameters
        ----------
        problem
            Its `rows` are a few training rows.
        """
        if type(self) in _warmed_up:
            return
        _warmed_up.add(type(self))
        # Its caches are discarded too, so that every cell's time includes its own set-up.
        problem = problem.copy_without_caches()
        # A failure on these rows must not decide the cell. One that matters recurs in `fit` or `explain`.
        with suppress(Exception):
            throwaway = type(self)(self.params)
            throwaway.cell_info = self.cell_info
            throwaway.fit(problem)
            throwaway.explain(problem.select(slice(1)))

    @classmethod  # noqa: B027
    def check_support(cls, problem: Problem) -> None:
        """Optional: raise `cfbench.Unsupported` for a limit that `needs` and `accepts` cannot express.

        Like those, this is a declaration: the cell is left out of the explainer's score, and lowers its coverage.

        Parameters
        ----------
        problem
            It has no rows, so the decision depends only on the model, the features, the options and the distance.
        """

    @classmethod
    def list_input_files(cls, params: Any, cell_info: CellInfo) -> list[Path]:
        """List files whose content is part of the cell's cache key, such as those that a child process reads."""
        return []

    @classmethod
    def build_environment(cls, python: str | None) -> Path | None:
        """Install what the explainer needs outside cfbench's own environment, for `cfbench setup`.

        `python` is the interpreter that the user chose, if any. Return the environment's directory, or None if the
        explainer needs none.
        """
        return None

    def search_space(self, problem: Problem, name: str) -> dict[str, Range]:
        """The parameters that `cfbench tune` searches. `name` is `--space`, "default" unless given."""
        return {}
