"""Plugin files as researchers write them."""

import sys

import pytest
from pandas.testing import assert_frame_equal

import cfbench

HOOK = """
import cfbench

@cfbench.hookimpl
def cfbench_explainers():
    return [Mine]
"""
MINE = """
import cfbench
from methods.settings import NAME

class Mine(cfbench.Explainer):
    name = NAME

    def explain(self, problem):
        return problem.rows
"""
MULTIPROCESS_PLUGIN = """
import multiprocessing, pathlib, random
import numpy as np, cfbench

print("imported")

def mirrored(x):
    return min(max(1 - x, 0.1), 0.9)

class Mine(cfbench.Explainer):
    name = "mine"
    batch_rows = 16

    def explain(self, problem):
        if not pathlib.Path("licence").exists():
            raise cfbench.Unsupported("no licence")
        with multiprocessing.Pool(1) as pool:
            x = pool.map(mirrored, problem.rows[:, 0])
        return np.column_stack([x, np.random.uniform(0.4, 0.5, len(x)) + random.random() / 10])
"""


def test_an_edit_to_any_module_under_a_plugin_changes_its_key_and_is_loaded(project):
    (project.directory / "methods").mkdir()
    (project.directory / "entry.py").write_text("from implementation import Mine\n" + HOOK)
    (project.directory / "implementation.py").write_text(MINE)
    keys = []
    for name, settings in (("a", "NAME = 'a'"), ("a", "NAME = 'a'; EDITED = True"), ("bcd", "NAME = 'bcd'")):
        (project.directory / "methods" / "settings.py").write_text(settings)
        plan = project.make_plan(plugins=["entry.py", "toys.py"], explainers={name: {}, "mirror": {}})
        keys.append([cell.key for cell in plan.groups[0].cells])
    assert [len(set(each)) for each in zip(*keys, strict=True)] == [3, 1]


@pytest.mark.parametrize("name", ["json.py", "my-plugin.py", "v1.2.py"])
def test_a_plugins_file_name_hides_no_module(project, name):
    (project.directory / name).write_text(MINE.replace("from methods.settings import NAME", "NAME = 'mine'") + HOOK)
    assert project.make_plan(plugins=["toys.py", name], explainers={"mine": {}}).groups
    assert hasattr(sys.modules["json"], "loads")


def test_a_plugin_may_print_decline_start_processes_and_use_global_random_numbers(project):
    (project.directory / "multiprocess_plugin.py").write_text(MULTIPROCESS_PLUGIN + HOOK)
    project.write_config(plugins=["toys.py", "multiprocess_plugin.py"], explainers={"mine": {"timeout": 60}})
    output, _ = project.run_in_subprocess("--format", "csv")
    assert output.startswith("dataset,model")
    assert project.read_summary().loc["mine", "status"] == "unsupported"

    (project.directory / "licence").touch()
    project.run()
    project.run("--out", "again", jobs=2)
    assert project.read_summary().loc["mine", "found"] == 24
    assert_frame_equal(project.read_counterfactuals(), project.read_counterfactuals("again"), check_exact=True)


@pytest.mark.parametrize("name", ["my-method.py", "v1.2.py"])
def test_child_processes_import_a_plugin_under_any_file_name(project, name):
    (project.directory / name).write_text(MULTIPROCESS_PLUGIN + HOOK)
    (project.directory / "licence").touch()
    project.write_config(
        plugins=["toys.py", name], datasets={"square": {"rows": 1}}, explainers={"mine": {"timeout": 60}}
    )
    project.run()
    assert project.read_summary().loc["mine", "found"] == 1


def test_two_plugins_with_different_helpers_of_one_name_are_refused(project):
    for directory in "xy":
        (project.directory / directory).mkdir()
        (project.directory / directory / "method.py").write_text("import utils")
        (project.directory / directory / "utils.py").write_text(f"K = {directory!r}")
    with pytest.raises(cfbench.InputError, match=r"each have a utils\.py of their own"):
        project.make_plan(plugins=["toys.py", "x/method.py", "y/method.py"])


LEAKY_PLUGIN = """
import os, time
import numpy as np, cfbench

allocations = []

class Mine(cfbench.Explainer):
    name = "mine"

    class Params(cfbench.Params):
        act: str

    def explain(self, problem):
        problem.per_training("set-up", lambda: time.sleep(0.2))
        if self.params.act == "leak":
            np.seterr(all="raise")
            os.chdir("/")
            allocations[:] = [np.ones(2**26)]
        else:
            assert np.ones(1) / 0 and os.path.exists("bench.toml")
        return problem.rows
"""


def test_one_plugins_global_state_affects_neither_the_next_ones_status_nor_its_time(project):
    (project.directory / "leaky.py").write_text(LEAKY_PLUGIN + HOOK)
    explainers = {act: {"use": "mine", "params": {"act": act}} for act in ("leak", "clean", "small")}
    explainers["small"]["memory"] = 0.5
    project.write_config(plugins=["toys.py", "leaky.py"], explainers=explainers)
    project.run()
    assert (project.read_summary()["status"] == "ok").all()
    assert (project.read_summary()["seconds"] >= 0.2).all()
