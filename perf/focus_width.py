"""FOCUS on synthetic problems of many shapes: CPU time with `fit`, rows found and peak memory, one process each."""

import argparse
import multiprocessing
import resource
import time

from tabulate import tabulate

HYPERPARAMETERS = {"sigma": 10, "temperature": 5, "distance_weight": 0.01, "learning_rate": 0.005}
FOREST = ("random_forest", {"n_estimators": 100, "max_depth": 4})
LARGE_FOREST = ("random_forest", {"n_estimators": 500, "max_depth": 4})

# Label, model, rows, features, classes, FOCUS's parameters.
CASES = [
    ("one row", FOREST, 1, 20, 2, {}),
    ("1,000 rows", FOREST, 1000, 6, 2, {}),
    ("100,000 rows, a stump", ("decision_tree", {"max_depth": 1}), 100_000, 6, 2, {}),
    ("500 features", ("lightgbm", {"n_estimators": 100, "max_depth": 4}), 200, 500, 2, {}),
    ("one row, fully grown forest", ("random_forest", {}), 1, 20, 2, {}),
    ("fully grown forest", ("random_forest", {}), 32, 20, 2, {}),
    ("1,000 boosted trees", ("xgboost", {"n_estimators": 1000, "max_depth": 4}), 200, 20, 2, {}),
    ("10 classes", ("xgboost", {"n_estimators": 50, "max_depth": 4}), 200, 20, 10, {}),
    ("500 trees, one run, 100 iterations", LARGE_FOREST, 30_000, 23, 2, HYPERPARAMETERS | {"iterations": 100}),
    ("500 trees, one run, 1,000 iterations", LARGE_FOREST, 30_000, 23, 2, HYPERPARAMETERS),
]


def measure_case(case, explainer):
    import pandas as pd
    from focus_authors import measure_explainer
    from sklearn.datasets import make_classification

    import cfbench
    from cfbench.registry.plugins import get_installed_registry

    label, model, rows, features, classes, params = case
    informative = min(features - 2, 10)
    values, labels = make_classification(
        3000 + rows, features, n_informative=informative, n_classes=classes, random_state=1
    )
    frame = pd.DataFrame(values).add_prefix("x")
    fitted = get_installed_registry().models[model[0]]().fit(cfbench.Training(frame[:3000], labels[:3000], model[1], 0))
    problem = cfbench.make_problem(fitted, frame[3000:], train=frame[:3000])
    seconds, found = measure_explainer(explainer, params, problem, time.process_time)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return label, explainer, rows, seconds, 1000 * seconds / rows, found.mean(), peak_megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("label", nargs="?", default="", help="run only the cases whose label contains this text")
    label = parser.parse_args().label
    cases = [case for case in CASES if label in case[0]]
    # With all hyperparameters specified, the two explainers are the same.
    runs = [(case, "focus") for case in cases] + [(case, "focus_multistart") for case in cases if not case[-1]]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        table_rows = pool.starmap(measure_case, runs, chunksize=1)
    headers = ["case", "explainer", "rows", "CPU s", "ms per row", "found", "process peak MB"]
    print(tabulate(table_rows, headers, floatfmt=("", "", "", ".2f", ".2f", ".1%", ".0f"), intfmt=","))


if __name__ == "__main__":
    main()
