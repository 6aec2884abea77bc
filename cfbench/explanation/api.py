"""`cfbench.explain`: rows in, counterfactuals out."""

import inspect
import logging
import traceback
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from cfbench.core.capabilities import find_capable_explainers
from cfbench.core.cell_info import CellInfo
from cfbench.core.distance import Distance
from cfbench.core.explainer import Explainer
from cfbench.core.problem import Problem
from cfbench.core.runner import ExplainerRunner
from cfbench.errors import InputError, Unsupported, unknown_name
from cfbench.explanation.counterfactuals import collect_outcomes
from cfbench.explanation.formatting import format_row_count
from cfbench.explanation.inputs import Inputs, build_context, build_inputs, read_arguments
from cfbench.explanation.result import Explanation
from cfbench.features.inference import describe_kinds
from cfbench.features.limits import MAX_COUNT
from cfbench.features.options import Options
from cfbench.models.deferred import DeferredPredictor
from cfbench.models.tree_extraction import build_standalone_table
from cfbench.registry.plugins import PluginCollection, get_installed_registry
from cfbench.trees.table import NodeTable
from cfbench.utils.arrays import Ints
from cfbench.utils.seeding import global_generator_guard
from cfbench.utils.validation import Params, validate_values

# With more rows, the fixed cost of a native prediction no longer matters; see `cfbench.models.deferred`.
MAX_DEFERRED_ROWS = 32
FIRST_BATCH_ROWS = 32
PROGRESS_DELAY_SECONDS = 2

Columns = Hashable | Iterable[Hashable]
logger = logging.getLogger("cfbench")


class _RunOptions(Params):
    seed: int = Field(ge=0)
    threads: int = Field(ge=1)
    trust_proofs: bool
    count: int = Field(ge=1, le=MAX_COUNT)


def explain(
    model: Any,
    rows: Any,
    *,
    train: Any,
    explainer: str | type[Explainer] = "exact",
    distance: str | type[Distance] = "manhattan",
    params: Mapping[str, Any] | None = None,
    immutable: Columns = (),
    increase_only: Columns = (),
    decrease_only: Columns = (),
    bounds: Mapping[Any, tuple[float | None, float | None]] | None = None,
    max_changes: int | None = None,
    weights: Mapping[Any, float] | None = None,
    steps: Mapping[Any, float] | None = None,
    ordered: Mapping[Any, Iterable[Any]] | None = None,
    transitions: Mapping[Any, Mapping[Any, Iterable[Any]]] | None = None,
    rules: Iterable[str] | None = None,
    derived: Mapping[Any, str] | None = None,
    target: Any = None,
    target_shift: tuple[float | None, float | None] | None = None,
    min_probability: float | Iterable[float] | None = None,
    cutoff: float | None = None,
    count: int = 1,
    continuous: Columns = (),
    integer: Columns = (),
    categorical: Columns = (),
    one_hot: Mapping[str, Columns] | None = None,
    seed: int = 0,
    threads: int | None = None,
    trust_proofs: bool = False,
    **others: Any,
) -> Explanation:
    """Find the nearest change to each row that makes a fitted model's prediction meet a target.

    Parameters
    ----------
    model : object
        A fitted classifier, regressor or pipeline. Its own `predict` validates every result.
    rows : DataFrame, array, sparse matrix, list of rows, or one row as a Series or dict
        The rows to explain. Columns are matched by name where there are names.
    train : DataFrame, array or sparse matrix
        The training data, which sets each feature's kind, range and scale.
    explainer : str or Explainer subclass, default="exact"
        The method. `cfbench plugins` lists the names.
    distance : str or Distance subclass, default="manhattan"
        What the method minimises.
    params : mapping, optional
        The explainer's parameters.
    target : label or (float or None, float or None), optional
        The class to reach, by default any other; or the interval for a regressor's prediction. The benchmark
        file's keys `target_class` and `target_range` are accepted too.
    target_shift : (float or None, float or None), optional
        An interval relative to each row's own prediction.
    min_probability : float or sequence of float, optional
        The least probability of the target class, for all rows or for each.
    cutoff : float, optional
        The probability from which the second of two classes is predicted.
    count : int, default=1
        The number of counterfactuals for each row; see `Explanation.alternatives`.
    immutable, increase_only, decrease_only : column or sequence of columns
        The columns that must not change, may only increase, or may only decrease.
    bounds : mapping of column to (float or None, float or None), optional
        Where a changed value must lie.
    max_changes : int, optional
        The most features that may change.
    weights : mapping of column to float, optional
        Multiplies the cost of a change; 1 by default.
    steps : mapping of column to float, optional
        A change is a multiple of this.
    ordered : mapping of column to sequence of labels, optional
        The levels of an ordered category, lowest first.
    transitions : mapping of column to mapping of label to sequence of labels, optional
        The only categories that can be reached from each listed one.
    rules : sequence of str
        Linear inequalities in the new values, such as "income <= 1.3 * old.income".
    derived : mapping of column to str, optional
        Formulas of the columns that are computed from others, such as "debt / income".
    continuous, integer, categorical : column or sequence of columns
        Overrides the inferred kind of these columns.
    one_hot : mapping of str to sequence of columns, optional
        Groups of 0/1 columns that hold one category each.
    seed : int, default=0
        Seeds the explainer.
    threads : int, optional
        The number of threads that the explainer may use; by default all cores.
    trust_proofs : bool, default=False
        Count the lower bounds and `infeasible` claims of an explainer that is not built in.

    Returns
    -------
    Explanation

    Raises
    ------
    InputError
        If an argument is invalid.
    Unsupported
        If the explainer declines the model or an option.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> train = pd.DataFrame({"age": [30, 40, 30, 40], "income": [20, 20, 60, 60]})
    >>> model = DecisionTreeClassifier().fit(train, ["no", "no", "yes", "yes"])
    >>> explain(model, train[:1], train=train, immutable=["age"]).counterfactuals
       age  income
    0   30      41
    """
    if unknown := sorted(others.keys() - Options.model_fields.keys()):
        raise unknown_name("argument", unknown[0], list(inspect.signature(explain).parameters)[:-1])
    registry = get_installed_registry()
    explainer_class = _get_plugin_class(registry.explainers, explainer)
    validated_params = validate_values(explainer_class.Params, params or {}, "params")
    distance_class = _get_plugin_class(registry.distances, distance)
    threads = _count_cores() if threads is None else threads
    run = validate_values(_RunOptions, {"seed": seed, "threads": threads, "trust_proofs": trust_proofs, "count": count})
    options = {
        "target_shift": target_shift,
        "min_probability": min_probability,
        "cutoff": cutoff,
        "immutable": immutable,
        "increase_only": increase_only,
        "decrease_only": decrease_only,
        "bounds": bounds,
        "max_changes": max_changes,
        "weights": weights,
        "steps": steps,
        "ordered": ordered,
        "transitions": transitions,
        "rules": rules,
        "derived": derived,
        "continuous": continuous,
        "integer": integer,
        "categorical": categorical,
        "one_hot": one_hot,
    }
    given_options = {name: value for name, value in options.items() if value is not None}
    arguments = read_arguments(model, rows, train, target, given_options | others)
    inputs = build_inputs(arguments, may_defer=0 < len(arguments.frame) <= MAX_DEFERRED_ROWS)
    if logger.isEnabledFor(logging.INFO):
        logger.info("Columns: %s", describe_kinds(inputs.context.space))
    create_runner = partial(
        ExplainerRunner,
        explainer_class,
        validated_params,
        distance_class=distance_class,
        seed=run.seed,
        threads=run.threads,
        cell_info=CellInfo(is_timed=False),
        trust_proofs=run.trust_proofs or registry.has_trusted_proofs(explainer_class),
        count=run.count,
    )
    with global_generator_guard:
        if isinstance(predictor := inputs.context.model, DeferredPredictor):
            # A declined problem is repeated too, since the reason may be a row that the model itself rejects.
            with closing(predictor), suppress(InputError):
                result = _run_explainer(create_runner(inputs.context), inputs)
                if predictor.confirm_predictions():
                    return result
            inputs = build_inputs(arguments, may_defer=False)
        return _run_explainer(create_runner(inputs.context), inputs)


def make_problem(
    model: Any,
    rows: Any,
    *,
    train: Any,
    distance: str | type[Distance] = "manhattan",
    seed: int = 0,
    threads: int = 1,
    target: Any = None,
    count: int = 1,
    **options: Any,
) -> Problem:
    """Build the problem that `explain` would give its explainer, for the rows that miss their target.

    The parameters are those of `explain`, except that `threads` is 1 by default.

    Returns
    -------
    Problem
    """
    context = build_context(read_arguments(model, rows, train, target, options))
    problem = context.build_problem(_get_plugin_class(get_installed_registry().distances, distance), seed, threads)
    return replace(problem, count=count)


def node_table(model: Any, train: pd.DataFrame | None = None) -> NodeTable:
    """Convert a fitted tree model, booster or pipeline to one table of nodes, with thresholds in its input's units.

    Parameters
    ----------
    model : object
        The fitted model.
    train : DataFrame, optional
        Needed only where the model does not record which columns held which categories.

    Returns
    -------
    NodeTable

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> table = node_table(DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"]))
    >>> table.predict([[0.2], [0.7]]).tolist()
    ['no', 'yes']
    """
    return build_standalone_table(get_installed_registry().wrap(model), train)


def _get_plugin_class[Plugin: (Explainer, Distance)](
    collection: PluginCollection[Plugin], given: str | type[Plugin]
) -> type[Plugin]:
    if isinstance(given, str):
        return collection[given]
    if not (isinstance(given, type) and issubclass(given, collection.base)):
        raise InputError(
            f"{collection.kind} must be a name or a subclass of cfbench.{collection.base.__name__}, not {given!r}"
        )
    return given


@cache
def _count_cores() -> int:
    from loky import cpu_count

    return int(cpu_count())


def _run_explainer(runner: ExplainerRunner, inputs: Inputs) -> Explanation:
    """Explain and validate the open rows, one batch at a time."""
    explainer_name = type(runner.explainer).__name__
    errors: list[Exception] = []
    batches = []
    if row_count := len(runner.problem.rows):
        with _collect_errors(runner, errors):
            runner.warm_up_and_fit()
    for indices in _track_progress(
        [] if errors else [*runner.split_into_batches(np.arange(row_count), FIRST_BATCH_ROWS)]
    ):
        with _collect_errors(runner, errors):
            batches.append((indices, runner.validate_batch(runner.explain_batch(indices))))
    if errors:
        logger.warning("%s failed:\n%s", explainer_name, _format_last_frame(errors[0]))
    if inputs.rejections:
        row, reason = next(iter(inputs.rejections.items()))
        message = "The model cannot predict %s (status `rejected`). The first is data row %d, %s"
        logger.warning(message, format_row_count(len(inputs.rejections)), row + 1, reason)
    outcomes = collect_outcomes(inputs, runner.validation_problem, batches, explainer_name)
    return Explanation(inputs, runner.validation_problem, outcomes, tuple(errors))


@contextmanager
def _collect_errors(runner: ExplainerRunner, errors: list[Exception]) -> Iterator[None]:
    """Append the explainer's exception to `errors`, unless it declines or the input is invalid."""
    try:
        yield
    except Unsupported as error:
        name = getattr(runner.explainer, "name", type(runner.explainer).__name__)
        capable = find_capable_explainers(get_installed_registry().explainers.classes, runner.validation_problem)
        alternatives = ", ".join(repr(each) for each in capable if each != name)
        advice = f"choose another, such as {alternatives}" if alternatives else "choose another"
        raise Unsupported(f"the explainer {name!r} declines, so {advice}: {error}") from error
    except InputError:
        raise
    except Exception as error:
        errors.append(error)


def _track_progress(batches: list[Ints]) -> Iterator[Ints]:
    """Yield each batch of row indices. A long call shows a progress bar, in a terminal or a notebook."""
    if len(batches) <= 1:
        yield from batches
        return
    from tqdm.auto import tqdm

    row_count = sum(map(len, batches))
    with tqdm(total=row_count, unit=" rows", delay=PROGRESS_DELAY_SECONDS, disable=None, leave=False) as progress:
        for indices in batches:
            yield indices
            progress.update(len(indices))


def _format_last_frame(error: Exception) -> str:
    return "".join(
        [*traceback.format_tb(error.__traceback__, limit=-1), *traceback.format_exception_only(error)]
    ).rstrip()
