"""The tree search beside another installation of cfbench, such as an earlier release, on the same models and rows.

    cfbench fetch
    python perf/exact_release.py hard --compare OTHER/bin/python [--seed 1] [--rows 20]
    python perf/exact_release.py easy --compare OTHER/bin/python

Both call `cfbench.explain` on one thread, in turns. Columns of whole numbers are integers, and the others continuous.

`hard` gives each row one second and no node limit. The gap is the mean of 1 - bound / distance. `--other-data` uses
problems on which no constant of the search was tuned. `easy` has the default limits.
Seconds are the CPU time of `exact`.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.model_selection import train_test_split
from tabulate import tabulate

EASY_REPEAT_COUNT = 3


def split_bundled(load, seed):
    train, test, labels, _ = train_test_split(*load(return_X_y=True), train_size=0.7, random_state=seed)
    return train, test, labels


def split_paper(name):
    from cfbench.registry.plugins import get_installed_registry

    data = get_installed_registry().datasets[name]().load()
    train, test = (part.drop(columns=data.target).to_numpy(float) for part in (data.table, data.test))
    return train, test, (data.table[data.target].to_numpy() > 0).astype(int)


def build_case(name, model, data, row_count, **options):
    train, test, labels = data
    model.fit(train, labels)
    if "cutoff" in options:
        test, options["target"] = test[model.predict(test) == 0], 1
    is_whole = (train % 1 == 0).all(axis=0) & (test % 1 == 0).all(axis=0)
    options |= {"continuous": np.flatnonzero(~is_whole).tolist(), "integer": np.flatnonzero(is_whole).tolist()}
    return {"name": name, "model": model, "train": train, "rows": test[:row_count], "options": options}


def iter_hard_cases(seed, row_count, uses_other_data):
    from xgboost import XGBClassifier

    forest, extra_trees = RandomForestClassifier(random_state=seed), ExtraTreesClassifier(random_state=seed)
    booster = XGBClassifier(n_estimators=2000, max_depth=8, learning_rate=0.05, n_jobs=1, random_state=seed)
    cancer, digits = (split_bundled(load, seed) for load in (datasets.load_breast_cancer, datasets.load_digits))
    cases = [
        ("breast cancer, forest, cutoff 0.9", forest, cancer, {"cutoff": 0.9}),
        ("breast cancer, extra trees, Euclidean", extra_trees, cancer, {"distance": "euclidean"}),
        ("digits, extra trees", extra_trees, digits, {}),
        ("digits, forest, Mahalanobis", forest, digits, {"distance": "mahalanobis"}),
        ("HELOC, XGBoost, cutoff 0.9", booster, split_paper("heloc"), {"cutoff": 0.9}),
    ]
    if uses_other_data:
        cultivars, quality = split_bundled(datasets.load_wine, seed), split_paper("wine")
        cases = [
            ("wine quality, forest, cutoff 0.7", forest, quality, {"cutoff": 0.7}),
            ("wine quality, extra trees, Euclidean", extra_trees, quality, {"distance": "euclidean"}),
            ("wine cultivars, extra trees", extra_trees, cultivars, {}),
            ("breast cancer, forest, Mahalanobis", forest, cancer, {"distance": "mahalanobis"}),
            ("shopping, XGBoost, cutoff 0.9", booster, split_paper("shopping"), {"cutoff": 0.9}),
        ]
    for name, model, data, options in cases:
        yield build_case(name, model, data, row_count, params={"time_limit": 1, "max_nodes": 10**12}, **options)


def iter_easy_cases(seed):
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    models = {
        "forest of depth 4": (RandomForestClassifier(max_depth=4, random_state=seed), 150),
        "XGBoost": (XGBClassifier(n_jobs=1, random_state=seed), 150),
        "LightGBM": (LGBMClassifier(n_jobs=1, random_state=seed, verbose=-1), 150),
        "grown forest": (RandomForestClassifier(random_state=seed), 40),
    }
    for dataset, distances in [("wine", ["manhattan", "mahalanobis"]), ("heloc", ["euclidean", "cosine"])]:
        data = split_paper(dataset)
        for label, (model, row_count) in models.items():
            for distance in distances[: 1 if label == "grown forest" else 2]:
                yield build_case(f"{dataset}, {label}, {distance}", model, data, row_count, distance=distance)


def serve_cases():
    """Measure each case whose path arrives on standard input. This uses only names that every release exports."""
    from cfbench_exact import Exact

    import cfbench

    durations = []

    def explain_with_timer(explainer, problem, explain=Exact.explain):
        start_time = time.process_time()
        candidates = explain(explainer, problem)
        durations.append(time.process_time() - start_time)
        return candidates

    Exact.explain = explain_with_timer
    for line in sys.stdin:
        case = pickle.loads(Path(line.strip()).read_bytes())
        options = {"train": case["train"], "threads": 1, **case["options"]}
        # Converts the model, and loads the kernels of a row that reaches its limit.
        cfbench.explain(case["model"], case["rows"][:1], **options | {"params": {"max_nodes": 2}})
        durations.clear()
        result = cfbench.explain(case["model"], case["rows"], **options)
        gap = np.where(result.proved, 0.0, 1 - result.lower_bound / np.maximum(result.distance, 1e-300))
        print(np.sum(result.proved), gap.mean(), sum(durations), flush=True)


def measure_case(process, path):
    """Return the proved rows, the mean gap and the CPU seconds."""
    print(path, file=process.stdin, flush=True)
    return [float(value) for value in process.stdout.readline().split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", choices=["hard", "easy", "serve"])
    parser.add_argument("--compare", metavar="PYTHON", help="the other installation's interpreter")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=20, help="of each hard problem")
    parser.add_argument("--other-data", action="store_true")
    arguments = parser.parse_args()
    if arguments.problems == "serve":
        return serve_cases()

    is_hard = arguments.problems == "hard"
    cases = iter_hard_cases(arguments.seed, arguments.rows, arguments.other_data) if is_hard else iter_easy_cases(0)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [python, __file__, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        for python in filter(None, [sys.executable, arguments.compare])
    ]
    table_rows = []
    with tempfile.TemporaryDirectory() as directory:
        for case in cases:
            (path := Path(directory) / "case.pickle").write_bytes(pickle.dumps(case))
            repeats = [
                [measure_case(process, path) for process in processes]
                for _ in range(1 if is_hard else EASY_REPEAT_COUNT)
            ]
            table_rows.append([case["name"], len(case["rows"]), *np.min(repeats, axis=0).ravel()])
    for process in processes:
        process.communicate()

    headers = ["problem", "rows", "proved", "gap", "seconds", "other: proved", "gap", "seconds"]
    print(tabulate(table_rows, headers, floatfmt=["", "", "g", ".1%", ".3f", "g", ".1%", ".3f"]))
    if arguments.compare and not is_hard:
        ratios = np.array([row[7] / row[4] for row in table_rows])
        print(f"{np.exp(np.log(ratios).mean()):.2f} times as fast as a geometric mean, and at least {ratios.min():.2f}")


if __name__ == "__main__":
    main()
