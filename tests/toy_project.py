"""Fixtures that run benchmarks of the plugins in toys.py through the real command."""

import io
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import pandas as pd
import psutil
import pytest
import tomli_w

from cfbench.benchmark.config import read_config
from cfbench.benchmark.plan import make_plan
from cfbench.cli.main import main


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class ToyProject:
    """A directory with toys.py and a benchmark file."""

    def __init__(self, directory):
        self.directory, self.file = directory, directory / "bench.toml"
        shutil.copy(Path(__file__).with_name("toys.py"), directory)
        self.write_config()

    def write_config(self, **keys):
        defaults = {
            "plugins": ["toys.py"],
            "distances": ["manhattan"],
            "metrics": [],
            "datasets": {"square": {"rows": 24}},
            "models": {"halves": {}},
            "explainers": {"mirror": {}},
        }
        self.file.write_text(tomli_w.dumps(defaults | keys))

    def make_plan(self, **keys):
        self.write_config(**keys)
        return self.read_plan()

    def read_plan(self):
        return make_plan(read_config(self.file))

    def start_run(self, *arguments, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "cfbench", "run", self.file.name, *map(str, arguments)],
            cwd=self.directory, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            env=os.environ | {"CFBENCH_TEST_RUN": str(self.directory)}, **options,
        )  # fmt: skip

    def run(self, *arguments, status=0, jobs=1):
        """Call `cfbench run` in this process, which saves its imports. The workers are still separate processes."""
        with chdir(self.directory), redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
            exit_status = main(["run", self.file.name, "--jobs", str(jobs), *map(str, arguments)])
        assert exit_status == status, errors.getvalue()
        assert "Traceback" not in errors.getvalue()
        return output.getvalue(), errors.getvalue()

    def run_in_subprocess(self, *arguments, status=0, **options):
        process = self.start_run(*arguments, **options)
        try:
            output, errors = process.communicate(timeout=150)
        finally:
            process.kill()
        assert process.returncode == status, errors
        assert "Traceback" not in errors
        return output, errors

    def read_summary(self, out="results"):
        return pd.read_csv(self.directory / out / "summary.csv").set_index("explainer")

    def read_outcomes(self, out="results"):
        return pd.read_parquet(self.directory / out / "outcomes.parquet")

    def read_counterfactuals(self, out="results"):
        return pd.concat(map(pd.read_parquet, sorted((self.directory / out / "counterfactuals").iterdir())))

    def pop_call_log(self, name="call_log"):
        """Return (row index, pid, two thread counts) of each row explained since the last call."""
        path = self.directory / name
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return [tuple(map(int, line.split())) for line in lines]

    def list_processes(self):
        processes = psutil.process_iter(["environ"], ad_value={})
        return [
            each for each in processes if (each.info["environ"] or {}).get("CFBENCH_TEST_RUN") == str(self.directory)
        ]

    @staticmethod
    def wait_until(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def without_plots(monkeypatch):
    """Omit the plots from reports that this process writes: drawing them takes longer than a toy benchmark."""
    monkeypatch.setattr("cfbench.report.plots.draw_plots", lambda analysis: [])


@pytest.fixture
def project(tmp_path, without_plots):
    return ToyProject(tmp_path)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    return ToyProject(tmp_path_factory.mktemp("bench"))
