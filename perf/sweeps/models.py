"""The model adapters: converting, fingerprinting, and predicting."""

from collections.abc import Iterator
from dataclasses import replace

from sklearn.preprocessing import StandardScaler

import cfbench
from cfbench.models.predictor import Predictor
from cfbench.models.tree_extraction import get_table
from cfbench.registry.plugins import get_installed_registry
from sweeps.cases import ADAPTERS, BASE, CASES, CATEGORICAL, Case, prepend_steps
from sweeps.timing import TableRow, Timer, format_number

LARGE = {
    "xgboost, 1,000 x depth 9": BASE.replace_model(
        "xgboost", n_estimators=1000, max_depth=9, eta=0.005, min_child_weight=0
    ),
    "lightgbm, 1,000 x 127 leaves": BASE.replace_model(
        "lightgbm", n_estimators=1000, num_leaves=127, min_child_samples=2, learning_rate=0.005
    ),
    "extra_trees, grown": BASE.replace_model("extra_trees", n_estimators=120),
    "the same in a pipeline": replace(
        CATEGORICAL.replace_model("extra_trees", n_estimators=120), wrap_estimator=prepend_steps(StandardScaler())
    ),
}


def measure_adapters(timer: Timer) -> Iterator[TableRow]:
    """Milliseconds to build and check the node table, to fingerprint a reused model, and to predict one point; and the
    time to predict 2,000 points, also relative to the library's own `predict`.
    """
    variants = {f"xgboost, {label}": CASES[label] for label in ("500 features", "7 categorical", "10 classes")}
    cases = ADAPTERS | variants | LARGE
    for label in timer.select_labels(cases):
        yield _measure_model(timer, label, cases[label].model.native, cases[label])


def _measure_model(timer: Timer, label: str, native: object, case: Case) -> TableRow:
    rows = case.get_test_rows(2000)
    problem = cfbench.make_problem(native, rows, train=case.train)
    batch_seconds = timer.measure_median(problem.predict, problem.rows)
    return {
        "model": label,
        "nodes": f"{len(problem.table.left):,}",
        "convert": format_number(
            1000 * timer.measure_median(lambda: get_table(Predictor(problem.model.adapted, problem.model.schema)))
        ),
        "fingerprint": format_number(
            1000 * timer.measure_median(lambda: get_installed_registry().wrap(native).fingerprint())
        ),
        "one point": format_number(1000 * timer.measure_median(problem.predict, problem.rows[:1])),
        "2,000 points": format_number(1000 * batch_seconds),
        "ratio to native": format_number(batch_seconds / timer.measure_median(native.predict, rows)),
    }
