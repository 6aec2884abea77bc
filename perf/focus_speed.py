"""FOCUS's two engines beside CFXplorer 0.1.0: 1,000 iterations on a forest of 100 trees of depth 4.

The rows are HELOC's 3,138 test rows once `cfbench fetch` has run, and synthetic ones of that shape until then. Each
program may use all cores. The first run installs CFXplorer under perf/.envs. Its time is extrapolated.

The headline ratio is the first of `CONFIGURATIONS`: one run of `focus` per row, with CFXplorer's default
hyperparameters. Exits with 1 if a configuration is below its minimum speedup.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from focus_authors import load_dataset, make_paper_problem, measure_explainer
from sklearn.datasets import make_classification
from sklearn.preprocessing import minmax_scale
from tabulate import tabulate

import cfbench

PERF_DIRECTORY = Path(__file__).parent
ITERATIONS = 1000
# CFXplorer's defaults.
HYPERPARAMETERS = {"sigma": 10.0, "temperature": 1.0, "distance_weight": 0.01, "learning_rate": 0.001}
# Label: (explainer, parameters, minimum speedup).
CONFIGURATIONS = {
    "focus, CFXplorer's hyperparameters": ("focus", HYPERPARAMETERS, 2000),
    "focus, the same with leaves = score": ("focus", HYPERPARAMETERS | {"leaves": "score"}, 2000),
    "focus, the same with engine = tensorflow": ("focus", HYPERPARAMETERS | {"engine": "tensorflow"}, 20),
    "focus, defaults (fit included)": ("focus", {}, 0),
    "focus_multistart, defaults": ("focus_multistart", {}, 0),
}


def load_splits():
    try:
        return "HELOC", load_dataset("heloc").table, load_dataset("heloc").test
    except cfbench.Unavailable:
        features, labels = make_classification(10_459, 23, n_informative=10, random_state=0)
        table = pd.DataFrame(minmax_scale(features)).add_prefix("x").assign(label=labels)
        return "synthetic", table[:7321], table[7321:]


def install_peer():
    directory, requirements = PERF_DIRECTORY / ".envs" / "cfxplorer", PERF_DIRECTORY / "requirements-cfxplorer.txt"
    python = directory / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
    return python


def measure_peer_seconds(python, problem, iterations, clock):
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "problem.pickle").write_bytes(
            pickle.dumps((problem.model.native, problem.rows, HYPERPARAMETERS))
        )
        command = [python, PERF_DIRECTORY / "focus_peer.py", directory, str(iterations), clock.__name__]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return float((Path(directory) / "seconds").read_text()) * ITERATIONS / iterations


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-iterations", type=int, default=20, help="the peer is extrapolated from this many")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--peer-python", help="the interpreter of an environment with requirements-cfxplorer.txt")
    parser.add_argument("--cpu", action="store_true", help="measure CPU time in place of wall time")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    name, train, test = load_splits()
    # The peer takes only the labels 0 and 1.
    train = train.assign(**{train.columns[-1]: (train.iloc[:, -1] > 0).astype(int)})
    forest = {"n_estimators": 100, "max_depth": 4}
    problem = make_paper_problem("random_forest", train, test, "manhattan", forest, threads=arguments.threads)

    peer_seconds = measure_peer_seconds(
        arguments.peer_python or install_peer(), problem, arguments.peer_iterations, clock
    )
    table_rows = [
        [f"CFXplorer 0.1.0, extrapolated from {arguments.peer_iterations} iterations", peer_seconds, 1.0, None]
    ]
    is_too_slow = False
    for label, (explainer, params, min_speedup) in CONFIGURATIONS.items():
        seconds, found = measure_explainer(explainer, params, problem, clock)
        table_rows.append([label, seconds, peer_seconds / seconds, int(found.sum())])
        is_too_slow |= peer_seconds / seconds < min_speedup
    print(f"{name}, {len(problem.rows):,} rows, Manhattan, {arguments.threads} threads")
    print(tabulate(table_rows, ["program", "seconds", "speedup", "rows found"], floatfmt=("", ",.2f", ",.0f")))
    return is_too_slow


if __name__ == "__main__":
    raise SystemExit(main())
