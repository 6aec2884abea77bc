"""Time the start of cfbench's commands, each in a new process, and print Markdown tables.

    python perf/startup.py [--compare PYTHON] [--cold] [--cpu]

`cfbench explain` explains one row with `exact`, from a saved model and CSV files. Its reference is a process that only
imports pandas, Numba and what loads the model.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import skops.io
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from tabulate import tabulate
from xgboost import DMatrix, XGBClassifier, train

type TableRow = dict[str, object]

TREE_COUNT = 100
TREE_DEPTH = 4
# For each model: its file, and the modules that load it.
MODELS = {
    "XGBClassifier": ("classifier.json", "xgboost.sklearn"),
    "XGBoost Booster": ("booster.json", "xgboost.core"),
    "LightGBM": ("lightgbm.txt", "lightgbm"),
    "random forest": ("forest.skops", "sklearn.ensemble, skops.io"),
    "logistic regression": ("logistic.skops", "sklearn.linear_model, skops.io"),
}
COLD_MODELS = ("XGBClassifier", "random forest", "logistic regression")


@dataclass(frozen=True)
class CommandTimer:
    """Runs commands in `directory`, and measures their wall time or CPU time."""

    directory: Path
    uses_cpu_time: bool
    repeat_count: int

    def get_time(self) -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime if self.uses_cpu_time else time.perf_counter()

    def measure_once(self, command: Sequence[str], **environment: str) -> float | None:
        """Return the seconds of one run. None if another Python's cfbench declines the input, with exit status 2."""
        start_time = self.get_time()
        process = subprocess.run(
            command, cwd=self.directory, env=os.environ | environment, capture_output=True, text=True
        )
        if process.returncode == 2 and command[0] != sys.executable:
            return None
        if process.returncode != 0:
            sys.exit(process.stderr)
        return self.get_time() - start_time

    def measure_interleaved(self, commands: Sequence[Sequence[str]]) -> list[float | None]:
        """Return each command's shortest time. They take turns, so that a change of load affects all of them."""
        rounds = [[self.measure_once(command) for command in commands] for _ in range(self.repeat_count)]
        return [None if None in times else min(times) for times in zip(*rounds, strict=True)]


def write_inputs(directory: Path) -> None:
    values, labels = make_classification(3001, 6, n_informative=6, n_redundant=0, flip_y=0.1, random_state=7)
    table = pd.DataFrame(values).add_prefix("x")
    features, labels = table[1:], labels[1:]
    features.to_csv(directory / "train.csv", index=False)
    table[:1].to_csv(directory / "rows.csv", index=False)
    size = {"n_estimators": TREE_COUNT, "max_depth": TREE_DEPTH, "n_jobs": 1, "random_state": 0}
    XGBClassifier(**size).fit(features, labels).save_model(directory / "classifier.json")
    booster_params = {"objective": "binary:logistic", "max_depth": TREE_DEPTH, "nthread": 1}
    train(booster_params, DMatrix(features, labels), TREE_COUNT).save_model(directory / "booster.json")
    LGBMClassifier(**size, verbose=-1).fit(features, labels).booster_.save_model(directory / "lightgbm.txt")
    skops.io.dump(RandomForestClassifier(**size).fit(features, labels), directory / "forest.skops")
    skops.io.dump(LogisticRegression().fit(features, labels), directory / "logistic.skops")


def build_explain_command(python: str, model: str) -> list[str]:
    files = ["--model", MODELS[model][0], "--train", "train.csv", "--rows", "rows.csv", "--out", "out.csv"]
    return [python, "-m", "cfbench", "explain", *files]


def compare_pythons(seconds: float, *other_seconds: float | None) -> TableRow:
    """Return the columns for this Python's time and, if there is one, for the other Python's."""
    columns: TableRow = {"seconds": seconds}
    for other in other_seconds:
        columns |= {"other Python": other, "ratio to other": other and seconds / other}
    return columns


def measure_light_commands(timer: CommandTimer, pythons: Sequence[str]) -> Iterator[TableRow]:
    for argument in ("--help", "plugins"):
        times = timer.measure_interleaved([[python, "-m", "cfbench", argument] for python in pythons])
        yield {"command": f"`cfbench {argument}`"} | compare_pythons(*times)


def measure_warm_explain(timer: CommandTimer, pythons: Sequence[str]) -> Iterator[TableRow]:
    """The first of the repeats fills the kernel cache, if it is empty."""
    for model, (_, modules) in MODELS.items():
        reference = [sys.executable, "-c", f"import pandas, numba, {modules}"]
        commands = [build_explain_command(python, model) for python in pythons]
        import_seconds, *times = timer.measure_interleaved([reference, *commands])
        ratio_columns = {"imports alone": import_seconds, "ratio to imports": times[0] / import_seconds}
        yield {"a later `cfbench explain`": model} | compare_pythons(*times) | ratio_columns


def measure_cold_explain(timer: CommandTimer, pythons: Sequence[str]) -> Iterator[TableRow]:
    for model in COLD_MODELS:
        times = []
        for python in pythons:
            with tempfile.TemporaryDirectory() as cache_directory:
                times.append(timer.measure_once(build_explain_command(python, model), NUMBA_CACHE_DIR=cache_directory))
        yield {"the first `cfbench explain`": model} | compare_pythons(*times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compare", type=Path, metavar="PYTHON", help="the Python of another installation of cfbench")
    parser.add_argument("--cold", action="store_true", help="also time `cfbench explain` with an empty kernel cache")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="the shortest of N runs counts; default: 3")
    arguments = parser.parse_args()
    pythons = [sys.executable, *([str(arguments.compare.absolute())] if arguments.compare else [])]
    sections = [measure_light_commands, measure_warm_explain, *([measure_cold_explain] if arguments.cold else [])]
    print("CPU time." if arguments.cpu else "Wall time.")
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory))
        timer = CommandTimer(Path(directory), arguments.cpu, arguments.repeats)
        for measure_section in sections:
            table_rows = list(measure_section(timer, pythons))
            print("", tabulate(table_rows, "keys", "pipe", floatfmt=".2f", missingval="declined"), sep="\n", flush=True)


if __name__ == "__main__":
    main()
