"""`cfbench export`, `precomputed` and `command`, through the real commands."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import cfbench
from cfbench.cli.main import main
from cfbench.errors import InputError
from tests.toy_project import is_running

MIRROR_SCRIPT = """
import csv, sys, settings
with open("calls.log", "a") as log:
    print(sys.argv[1:-2], file=log)
with open(sys.argv[-2] + "/rows.csv") as rows, open(sys.argv[-1], "w") as output:
    print("row,x,y", file=output)
    for row in csv.DictReader(rows):
        print(row["row"], 0.5 + settings.MARGIN * (1 if float(row["x"]) < 0.5 else -1), row["y"], sep=",", file=output)
"""


def run_in_process(project):
    main(["run", str(project.file), "--out", str(project.directory / "results"), "--jobs", "1"])
    return project.read_summary()


def export_in_process(project):
    return main(["export", str(project.file), "--out", str(project.directory / "export"), "--jobs", "1"])


def build_command_table(*command, **keys):
    return {"use": "command", "params": {"command": list(command)}, **keys}


def test_a_script_without_cfbench_is_scored_against_the_optimum(project):
    script = shutil.copy(Path(__file__).with_name("scan.py"), project.directory)
    project.write_config(
        plugins=[],
        datasets={"iris": {"rows": 8}},
        models={"decision_tree": {"params": {"max_depth": 3}}},
        explainers={
            "exact": {},
            "file": {"use": "precomputed", "params": {"path": "{dataset}+{model}.csv"}},
            "program": build_command_table(sys.executable, "scan.py"),
        },
    )
    assert export_in_process(project) == 0
    arguments = [project.directory / "export/iris+decision_tree", project.directory / "iris+decision_tree.csv"]
    subprocess.run([sys.executable, script, *arguments], check=True)
    summary = run_in_process(project)

    assert summary["found"].eq(8).all()
    distances = project.read_outcomes().pivot(index="row", columns="explainer", values="value")
    # One feature suffices for these rows, so the scan is within a step or two of its grid from the optimum.
    assert (distances["file"] - distances["exact"]).between(0, 0.06).all()
    assert distances["program"].equals(distances["file"])
    assert summary.loc["file", "optimum_gap"] == pytest.approx(distances["file"].sum() / distances["exact"].sum() - 1)


def test_a_command_runs_once_and_again_after_its_script_changes(project):
    directory = project.directory
    (directory / "method.py").write_text(MIRROR_SCRIPT)
    (directory / "settings.py").write_text("MARGIN = 0.1")
    explainers = {"program": build_command_table(sys.executable, "-B", "method.py", "$(touch made); *", timeout=600)}
    project.write_config(explainers=explainers)
    before = run_in_process(project).loc["program"]
    run_in_process(project)
    assert before["found"] == 24
    assert (directory / "calls.log").read_text() == "['$(touch made); *']\n"

    (directory / "settings.py").write_text("MARGIN = 0.2")
    assert run_in_process(project).loc["program", "mean_distance"] > before["mean_distance"] + 0.09


def test_failing_commands_end_only_their_cells(project, monkeypatch):
    (project.directory / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(project.directory / "temporary"))
    allocation = "import time; content = b'x' * 900_000_000; time.sleep(1000)"
    project.write_config(
        explainers={
            "absent": build_command_table("./absent"),
            "failing": build_command_table("false"),
            "silent": build_command_table("true"),
            "slow": build_command_table(sys.executable, "-c", "import time; time.sleep(1000)", timeout=4),
            "large": build_command_table(sys.executable, "-c", allocation, memory=0.8),
        }
    )
    project.run_in_subprocess("--jobs", 1, status=1)
    summary = project.read_summary()
    assert summary.loc["slow", "timed_out"] == 24
    messages = {"absent": "cannot start", "failing": "exit status 1", "silent": "wrote no file", "large": "memory"}
    for label, message in messages.items():
        assert summary.loc[label, "status"] == "error" and message in summary.loc[label, "message"]
    project.wait_until(lambda: not project.list_processes())
    assert not list(project.directory.glob("temporary/cfbench-export-*"))


def test_a_timed_out_command_keeps_its_complete_lines_and_its_children_are_killed(project):
    train = pd.DataFrame({"x": np.linspace(0, 1, 20)})
    problem = cfbench.make_problem(DecisionTreeClassifier().fit(train, train["x"] > 0.5), train[:3], train=train)
    script = r"""printf 'row,x\n0,0.75\n1,0.7' > "$1"; sleep 1000 & echo $! > child.pid; wait"""
    cell_info = cfbench.CellInfo(project.directory, timeout=3)
    candidates = cfbench.run_external_program(problem, ["sh", "-c", script], cell_info)
    assert candidates.points[0].tolist() == [[0.75]]
    assert candidates.found[:, 0].tolist() == [True, False, False]
    assert candidates.timed_out.tolist() == [False, True, True]
    project.wait_until(lambda: not is_running(int((project.directory / "child.pid").read_text())))


def test_only_the_key_of_a_command_follows_the_timeout(project):
    def get_keys(timeout):
        explainers = {"program": build_command_table("true", timeout=timeout), "exact": {"timeout": timeout}}
        return [cell.key for cell in project.make_plan(explainers=explainers).groups[0].cells]

    assert [first == second for first, second in zip(get_keys(5), get_keys(6), strict=True)] == [False, True]


def test_the_key_follows_the_content_of_a_precomputed_file(project):
    def get_keys(path="{distance}-{seed}.csv"):
        plan = project.make_plan(seeds=[1, 2], explainers={"precomputed": {"params": {"path": path}}})
        return [group.cells[0].key for group in plan.groups]

    keys = [get_keys()]
    for content in ("row,x,y\n0,1,1", "row,x,y\n0,1,2"):
        (project.directory / "manhattan-2.csv").write_text(content)
        keys.append(get_keys())
    assert [len(set(seed_keys)) for seed_keys in zip(*keys, strict=True)] == [1, 3]
    with pytest.raises(InputError, match=r"must contain \{seed\}"):
        get_keys("one.csv")
    with pytest.raises(InputError, match="Did you mean 'model'"):
        get_keys("{seed}{modle}.csv")


def test_export_has_a_directory_for_each_seed_and_overwrites_no_user_file(project, capsys):
    options = {"rows": 5, "immutable": ["y"], "rules": ["x <= old.x + 0.25"]}
    project.write_config(seeds=[1, 2], datasets={"../a b": {"use": "square", **options}})
    assert export_in_process(project) == 0
    assert "The model is not exported" in capsys.readouterr().err
    first, second = sorted(project.directory.glob("export/*/*"))
    assert (first.name, second.name) == ("1", "2")
    description = json.loads((first / "problem.json").read_text())
    rows = pd.read_csv(first / "rows.csv")
    assert description["dataset"] == "../a b" and description["model_files"] == []
    assert [row["row"] for row in description["rows"]] == rows["row"].tolist() == list(range(5))
    assert [row["target_classes"] for row in description["rows"]] == [[int(x <= 0.5)] for x in rows["x"]]
    assert [row["upper"][1] for row in description["rows"]] == rows["y"].tolist()
    np.testing.assert_allclose([row["rule_bounds"][0] for row in description["rows"]], rows["x"] + 0.25)
    train = pd.read_csv(first / "train.csv")
    assert len(train) == 280 and train["side"].eq(train["x"] > 0.5).all()

    (first / "train.csv").write_text("edited")
    project.write_config(seeds=[1, 2], datasets={"../a b": {"use": "square", "rows": 7}})
    assert export_in_process(project) == 1
    assert "train.csv would be overwritten" in capsys.readouterr().err
    assert (first / "train.csv").read_text() == "edited"
    assert [len(pd.read_csv(each / "rows.csv")) for each in (first, second)] == [5, 7]
