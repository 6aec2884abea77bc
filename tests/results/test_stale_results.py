"""Stored results are reused only while they are current and undamaged."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import cfbench
from cfbench.cli.main import main

HEADER = """
import pathlib, sys
import numpy as np, cfbench, toys

DIRECTORY = pathlib.Path(__file__).parent
sys.path.insert(0, str(DIRECTORY / "library"))
"""
EXPLAINER = """
class Mine(cfbench.Explainer):
    name = "{name}"

    def explain(self, problem):
        {statement}
        return np.column_stack([1 - problem.rows[:, 0].round(), np.full(len(problem.rows), height)]).clip(0.1, 0.9)

@cfbench.hookimpl
def cfbench_explainers():
    return [Mine]
"""
ADAPTER = """
class FromFile(cfbench.ModelAdapter):
    name = "from_file"

    def fit(self, training):
        return toys.Halves(float((DIRECTORY / "threshold.txt").read_text()))

@cfbench.hookimpl
def cfbench_model_adapters():
    return [FromFile]
"""
METRIC = """
class Constant(cfbench.Metric):
    name = "constant"

    def measure(self, problem, counterfactuals):
        return np.full(len(counterfactuals), float((DIRECTORY / "constant.txt").read_text()))

@cfbench.hookimpl
def cfbench_metrics():
    return [Constant]
"""
CACHING_MODULE = """
import functools, pathlib

@functools.cache
def read_height():
    return float(pathlib.Path(__file__).with_name("height.txt").read_text())
"""


def run_benchmark(project, **options):
    """Run in one worker, and return each cell's batch times, which change if and only if it is computed again."""
    cfbench.run(project.file, project.directory / "results", jobs=1, **options)
    cells = json.loads((project.directory / "results/manifest.json").read_text())["cells"]
    assert {cell["status"] for cell in cells} == {"ok"}
    return {cell["explainer"]: [batch["seconds"] for batch in cell["batches"]] for cell in cells}


def list_recomputed(before, after):
    return sorted(label for label in before if before[label] != after[label])


def test_edited_dependency_reruns_exactly_the_cells_that_use_it(project):
    library = project.directory / "library"
    library.mkdir()
    (library / "settings.py").write_text("HEIGHT = 0.25")
    (library / "caching.py").write_text(CACHING_MODULE)
    (library / "height.txt").write_text("0.25")
    # In the one worker, the second explainer of each pair opens no file: the module or its value is already loaded.
    statements = dict.fromkeys(["import_1", "import_2"], "from settings import HEIGHT as height")
    statements |= dict.fromkeys(["read_1", "read_2"], "import caching; height = caching.read_height()")
    for name, statement in statements.items():
        (project.directory / f"{name}.py").write_text(HEADER + EXPLAINER.format(name=name, statement=statement))
    explainers = {name: {} for name in (*statements, "mirror")}
    project.write_config(plugins=["toys.py", *(f"{name}.py" for name in statements)], explainers=explainers)
    first = run_benchmark(project)

    (library / "settings.py").write_text("HEIGHT = 0.25  # A comment.")
    assert run_benchmark(project) == first
    (library / "settings.py").write_text("HEIGHT = 0.5")
    second = run_benchmark(project)
    assert list_recomputed(first, second) == ["import_1", "import_2"]
    (library / "height.txt").write_text("0.75")
    assert list_recomputed(second, run_benchmark(project)) == ["read_1", "read_2"]
    heights = project.read_counterfactuals().groupby("explainer")["y"].unique().map(list).drop("mirror").to_dict()
    assert heights == {"import_1": [0.5], "import_2": [0.5], "read_1": [0.75], "read_2": [0.75]}


def test_files_read_by_a_model_or_a_metric_are_tracked_after_the_project_moves(project, tmp_path_factory):
    (project.directory / "adapter.py").write_text(HEADER + ADAPTER)
    (project.directory / "metric.py").write_text(HEADER + METRIC)
    (project.directory / "threshold.txt").write_text("0.5")
    (project.directory / "constant.txt").write_text("1")
    project.write_config(plugins=["toys.py", "adapter.py", "metric.py"], models={"from_file": {}}, metrics=["constant"])
    first = run_benchmark(project)

    project.directory = shutil.copytree(project.directory, tmp_path_factory.mktemp("copy") / "project")
    project.file = project.directory / project.file.name
    (project.directory / "constant.txt").write_text("2")
    assert run_benchmark(project) == first
    assert project.read_outcomes().filter(like="constant").squeeze().tolist() == [2] * 24
    (project.directory / "threshold.txt").write_text("0.8")
    assert list_recomputed(first, run_benchmark(project)) == ["mirror"]
    assert project.read_summary().loc["mirror", "found"] < 24


def test_force_recomputes_and_equal_labels_keep_separate_batches(project):
    project.write_config(
        explainers={"short": {"use": "mirror", "timeout": 100}, "long": {"use": "mirror", "timeout": 200}}
    )
    first = run_benchmark(project)
    assert run_benchmark(project) == first
    forced = run_benchmark(project, force=True)
    assert list_recomputed(first, forced) == ["long", "short"]
    assert run_benchmark(project) == forced


@pytest.fixture(scope="module")
def finished_project(module_project):
    module_project.write_config(metrics=["height"])
    run_benchmark(module_project)
    return module_project


@pytest.fixture
def copied_project(finished_project, project):
    shutil.copytree(finished_project.directory, project.directory, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize("pattern", ["*/*/rows-8-16.parquet", "*/*/metrics-*.parquet", "*/model.parquet"])
def test_damaged_file_is_named_by_report_and_recomputed_by_run(copied_project, finished_project, pattern, capsys):
    results = copied_project.directory / "results"
    (path,) = results.glob(f"store/{pattern}")
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    assert main(["report", str(results)]) == 2
    assert str(path) in capsys.readouterr().err

    untouched = {each: each.read_bytes() for each in results.glob("store/*/*/rows-*") if each != path}
    run_benchmark(copied_project)
    assert_frame_equal(copied_project.read_outcomes(), finished_project.read_outcomes(), check_exact=True)
    assert_frame_equal(copied_project.read_counterfactuals(), finished_project.read_counterfactuals(), check_exact=True)
    assert {each: each.read_bytes() for each in untouched} == untouched


@pytest.mark.parametrize("command", ["run", "report"])
def test_deleted_or_emptied_exports_are_rebuilt(copied_project, finished_project, command):
    results = copied_project.directory / "results"
    arguments = [str(copied_project.file), "--out", str(results)] if command == "run" else [str(results)]
    os.truncate(results / "outcomes.parquet", 0)
    assert main([command, *arguments]) == 0
    assert_frame_equal(copied_project.read_outcomes(), finished_project.read_outcomes())
    shutil.rmtree(results / "counterfactuals")
    assert main([command, *arguments]) == 0
    assert_frame_equal(copied_project.read_counterfactuals(), finished_project.read_counterfactuals())


def test_only_generated_files_are_deleted(copied_project, monkeypatch):
    monkeypatch.undo()  # Draw the plots.
    results = copied_project.directory / "results"
    names = [".notes.1.partial", "tables/published_mine.md", "plots/changes_9.svg", "counterfactuals/a+b.parquet"]
    for name in names:
        (results / name).write_text("mine")
    leftover = results / "tables/.all.md.1.cfbench.partial"
    leftover.touch()
    copied_project.write_config(datasets={"renamed": {"use": "square", "rows": 24}}, metrics=["height"])
    run_benchmark(copied_project)
    assert [(results / name).read_text() for name in names] == ["mine"] * len(names)
    assert not leftover.exists()
    assert [path.name for path in results.glob("*/*square*")] == []


def test_exports_of_the_first_release_are_replaced(project):
    results = shutil.copytree(Path(__file__).parent / "formats/version_1", project.directory / "results")
    (results / "counterfactuals/mine+own.parquet").write_text("mine")
    run_benchmark(project)
    names = sorted(path.name for path in results.glob("counterfactuals/*"))
    assert names == ["mine+own.parquet", "square+halves.parquet"]
    assert json.loads((results / "format.json").read_text()) == {"format_version": 2}


def test_a_reinstalled_package_reruns_exactly_the_cells_that_import_it(project, tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("environment") / "site-packages"
    (site / "my_method-1.0.dist-info").mkdir(parents=True)
    (site / "my_method-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: my-method\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(site)

    def install_package(height):
        source = f"HEIGHT = {height}"
        (site / "my_method.py").write_text(source)
        digest = hashlib.sha256(source.encode()).hexdigest()
        (site / "my_method-1.0.dist-info/RECORD").write_text(f"my_method.py,sha256={digest},{len(source)}\n")

    statement = "from my_method import HEIGHT as height"
    (project.directory / "wrapper.py").write_text(HEADER + EXPLAINER.format(name="wrapper", statement=statement))
    project.write_config(plugins=["toys.py", "wrapper.py"], explainers={"wrapper": {}, "mirror": {}})
    install_package(0.25)
    first = run_benchmark(project)
    assert run_benchmark(project) == first
    install_package(0.5)
    assert list_recomputed(first, run_benchmark(project)) == ["wrapper"]
    assert set(project.read_counterfactuals().query("explainer == 'wrapper'")["y"]) == {0.5}
