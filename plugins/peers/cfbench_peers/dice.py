"""The wrapper for DiCE (Mothilal, Sharma and Tan, FAT* 2020), in the package dice-ml."""

import copy
import io
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

import cfbench
from cfbench import Bools, Floats
from cfbench_peers.peer import Limitation, Peer, derive_seed

if TYPE_CHECKING:
    import pandas as pd

LABEL_COLUMN = "outcome"
NOT_FOUND_MESSAGE = "No counterfactuals found"
# The genetic search raises this once its population has collapsed to one point.
COLLAPSED_POPULATION_MESSAGE = "empty range"


class Dice(Peer):
    """DiCE's model-agnostic searches: random, genetic or k-d tree. It ignores the cell's distance."""

    name = "dice"
    module = "dice_ml"
    libraries = ("dice-ml",)
    citation: ClassVar[str] = """@inproceedings{mothilal2020explaining,
  title = {Explaining Machine Learning Classifiers through Diverse Counterfactual Explanations},
  author = {Mothilal, Ramaravind K. and Sharma, Amit and Tan, Chenhao},
  booktitle = {Proceedings of the Conference on Fairness, Accountability, and Transparency},
  pages = {607--617},
  year = {2020},
  doi = {10.1145/3351095.3372850}
}"""
    accepts = frozenset({"count", "regression"})

    class Params(cfbench.Params):
        method: Literal["random", "genetic", "kdtree"] = Field("random", description="DiCE's search algorithm.")
        queries: int = Field(1500, ge=1, description="Model calls for each counterfactual requested.")

    _explainer: Any = None

    @classmethod
    def list_limitations(cls, problem: cfbench.Problem) -> list[Limitation]:
        return [
            Limitation("max_changes", problem.space.max_changes is not None),
            Limitation("a probability cutoff", problem.model.cutoff is not None, is_in_wrapper=True),
        ]

    def fit(self, problem: cfbench.Problem) -> None:
        """Build DiCE's data interface and explainer from the training rows, with medians for missing values."""
        import pandas as pd

        package = self.import_package(problem)
        if self.params.method == "genetic" and problem.space.is_categorical.all():
            raise cfbench.Unsupported("the package dice-ml does not support method='genetic' without a numeric feature")
        train = pd.DataFrame(problem.train)
        imputed = train.fillna(train.quantile(0.5, interpolation="lower").fillna(0)).to_numpy()
        self._placeholder_row = imputed[0].copy()
        frame = _convert_to_frame(problem.space, imputed)
        data = package.Data(
            dataframe=frame.assign(**{LABEL_COLUMN: problem.train_predicted}),
            continuous_features=list(frame.columns[~problem.space.is_categorical]),
            outcome_name=LABEL_COLUMN,
        )
        self._model = _QueryLimitedModel(class_count=problem.targets.shape[1])
        model_type = "regressor" if problem.is_regression else "classifier"
        model = package.Model(self._model, backend="sklearn", model_type=model_type)
        self._explainer = package.Dice(data, model, method=self.params.method)

    def explain_row(self, package: Any, problem: cfbench.Problem) -> Floats | None:
        from raiutils.exceptions import UserConfigValidationException

        if self._explainer is None:
            self.fit(problem)
        space, row = problem.space, problem.rows[0]
        low, high = space.limits(row)
        # DiCE rejects missing values and unseen categories, so it gets a placeholder that it may not change.
        is_unknown = np.isnan(row) | (space.is_categorical & (row > space.maximum))
        is_fixed = is_unknown | ((low == row) & (high == row))
        if is_fixed.all():
            return None
        query = _convert_to_frame(space, np.where(is_unknown, self._placeholder_row, row)[None])
        names = query.columns
        ranges = {names[f]: [low[f], high[f]] for f in np.flatnonzero(~is_fixed & ~space.is_categorical)}
        self._model.start_row(problem, is_fixed, self.params.queries * problem.count)
        # DiCE keeps its search state in attributes; a shallow copy keeps the rows independent.
        explainer = copy.copy(self._explainer)
        make_sparse = explainer.do_posthoc_sparsity_enhancement
        dense_sets = []

        def record_and_make_sparse(frame: pd.DataFrame, *arguments: Any) -> Any:
            dense_sets.append(self._model.convert_to_points(frame))
            return make_sparse(frame, *arguments)

        explainer.do_posthoc_sparsity_enhancement = record_and_make_sparse
        try:
            with _isolate_global_state(derive_seed(problem)):
                result = explainer.generate_counterfactuals(
                    query,
                    total_CFs=problem.count,
                    features_to_vary=list(names[~is_fixed]),
                    permitted_range=ranges,
                    **self._build_target_arguments(problem, query),
                ).cf_examples_list[0]
        except _QueryLimitError:
            return dense_sets[0] if dense_sets and problem.count > 1 else self._model.incumbent
        except (UserConfigValidationException, ValueError) as error:
            if COLLAPSED_POPULATION_MESSAGE in str(error):
                return self._model.incumbent
            if NOT_FOUND_MESSAGE in str(error):
                return None
            raise
        candidates = result.final_cfs_df if result.final_cfs_df_sparse is None else result.final_cfs_df_sparse
        return self._model.convert_to_points(candidates) if len(candidates) else None

    def _build_target_arguments(self, problem: cfbench.Problem, query: pd.DataFrame) -> dict[str, Any]:
        if problem.target.interval is not None:
            return {"desired_range": problem.target.interval[0].tolist()}
        return {"desired_class": int(np.where(problem.targets[0], self._model.predict_proba(query)[0], -1).argmax())}


class _QueryLimitError(Exception):
    """Interrupts DiCE, which has no limit of its own on model calls."""


class _QueryLimitedModel:
    """The native model as DiCE calls it, with class indices as labels. It counts calls and tracks the incumbent.

    DiCE queries its current candidate alone, in each generation of `genetic` and in each step of `random`'s sparsity
    search. The incumbent is the last such point that is valid; before that, the first valid point of any call.
    """

    def __init__(self, class_count: int) -> None:
        self.classes_ = np.arange(class_count)
        self.has_row = False

    def start_row(self, problem: cfbench.Problem, is_fixed: Bools, query_limit: int) -> None:
        self.has_row = True
        self.problem = problem
        self.is_fixed = is_fixed
        self.remaining_queries = query_limit
        self.incumbent: Floats | None = None

    def convert_to_points(self, frame: pd.DataFrame) -> Floats:
        """Convert DiCE's frame to points, restoring the row's own value in each fixed feature."""
        points = frame.drop(columns=LABEL_COLUMN, errors="ignore").to_numpy().astype(np.float64)
        return np.where(self.is_fixed, self.problem.rows, points)

    def predict_proba(self, frame: pd.DataFrame) -> Floats:
        if not self.has_row:
            # The constructor of `kdtree` makes one call, and reads only the shape of the result.
            return np.zeros((len(frame), len(self.classes_)))
        problem, points = self.problem, self._count_query(frame)
        probabilities = problem.predict_proba(points)
        self._update_incumbent(points, problem.targets[0, probabilities.argmax(axis=1)])
        return probabilities

    def predict(self, frame: pd.DataFrame) -> Any:
        if len(self.classes_):
            return self.predict_proba(frame).argmax(axis=1)
        if not self.has_row:
            return np.zeros(len(frame))
        points = self._count_query(frame)
        outputs = self.problem.compute_outputs(points)
        self._update_incumbent(points, self.problem.target.contains_outputs(outputs, np.zeros(len(points), dtype=int)))
        return outputs.predicted

    def _count_query(self, frame: pd.DataFrame) -> Floats:
        """Count one model call against the limit, and return its points."""
        if self.remaining_queries == 0:
            raise _QueryLimitError
        self.remaining_queries -= 1
        return self.convert_to_points(frame)

    def _update_incumbent(self, points: Floats, is_in_target: Bools) -> None:
        if self.incumbent is None or len(points) == 1:
            is_valid = is_in_target & (self.problem.space.violations(self.problem.rows, points) == 0)
            if is_valid.any():
                self.incumbent = points[is_valid.argmax()]


def _convert_to_frame(space: cfbench.FeatureSpace, points: Floats) -> pd.DataFrame:
    """Convert points to DiCE's format: it infers feature kinds from dtypes, and requires categories as strings."""
    import pandas as pd

    columns = {}
    for index, values in enumerate(points.T):
        values = values.astype(np.int64) if space.is_whole[index] else values
        columns[f"x{index}"] = pd.Series(values.astype(str), dtype=object) if space.is_categorical[index] else values
    return pd.DataFrame(columns)


@contextmanager
def _isolate_global_state(seed: int) -> Iterator[None]:
    """Seed and restore the global generators that DiCE uses, and discard its progress bar."""
    from tqdm import tqdm

    # A first progress bar creates a semaphore, which a killed worker process leaks with a warning.
    if not hasattr(tqdm, "_lock"):
        tqdm.set_lock(threading.RLock())
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
