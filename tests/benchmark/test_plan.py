import numpy as np
import pandas as pd
import pytest
import tomli_w
from sklearn.model_selection import train_test_split

from cfbench import InputError
from cfbench.benchmark.config import read_config
from cfbench.benchmark.preparation import prepare_model, split_data


def get_params_by_cell(plan):
    return {(group.model, cell.distance): cell.params for group in plan.groups for cell in group.cells}


TWO_BY_TWO = {"models": {"a": {"use": "halves"}, "b": {"use": "halves"}}, "distances": ["manhattan", "cosine"]}


def test_overrides_merge_key_by_key_and_later_ones_win(project):
    plan = project.make_plan(
        **TWO_BY_TWO,
        explainers={"mirror": {"params": {"row_seconds": 1, "fault_row": 1}}},
        override=[
            {"where": {"model": "a"}, "explainers": {"mirror": {"params": {"row_seconds": 2}}}},
            {
                "where": {"model": ["a", "b"], "distance": "cosine"},
                "explainers": {"mirror": {"params": {"row_seconds": 3}}},
            },
            {
                "where": {"model": "b"},
                "models": {"b": {"params": {"threshold": 0.2}}},
                "datasets": {"square": {"rows": 3}},
            },
        ],
        exclude=[{"model": "b", "distance": "cosine"}],
    )
    assert get_params_by_cell(plan) == {
        ("a", "manhattan"): {"row_seconds": 2, "fault_row": 1},
        ("a", "cosine"): {"row_seconds": 3, "fault_row": 1},
        ("b", "manhattan"): {"row_seconds": 1, "fault_row": 1},
    }
    assert [(group.spec.params, group.spec.rows) for group in plan.groups] == [({}, 24), ({"threshold": 0.2}, 3)]


def test_tuned_parameters_do_not_override_the_files_own(project):
    tuned = {
        "where": {"model": "a"},
        "explainers": {"mirror": {"params": {"row_seconds": 9, "fault_row": 9}}, "gone": {}},
    }
    (project.directory / "bench.tuned.toml").write_text(tomli_w.dumps({"override": [tuned]}))
    params = get_params_by_cell(project.make_plan(**TWO_BY_TWO, explainers={"mirror": {"params": {"row_seconds": 1}}}))
    assert params["a", "cosine"] == {"row_seconds": 1, "fault_row": 9}
    assert params["b", "cosine"] == {"row_seconds": 1}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sede": 1}, "unknown key 'sede'. Did you mean 'seed'"),
        ({"seed": "1"}, "seed: input should be a valid integer"),
        ({"seed": 1, "seeds": [2]}, "`seed` or `seeds`"),
        ({"seeds": [2, 2]}, "2 is listed twice"),
        ({"seeds": list(range(200_000))}, "limit is 100,000"),
        ({"distances": ["Manhatan"]}, "distances: unknown distance 'Manhatan'. Did you mean 'manhattan'"),
        ({"metrics": ["heigth"]}, "Did you mean 'height'"),
        ({"plugins": ["absent.py"]}, "plugins: there is no plugin file"),
        ({"explainers": {}}, "explainers: "),
        ({"explainers": {"miror": {}}}, "explainers.miror: unknown explainer 'miror'. Did you mean 'mirror'"),
        (
            {"explainers": {"mirror": {"params": {"row_secnds": 1}}}},
            "explainers.mirror.params: .*Did you mean 'row_seconds'",
        ),
        ({"explainers": {"mirror": {"timeout": -1}}}, "explainers.mirror.timeout: input should be greater than 0"),
        ({"datasets": {"square": {"imutable": ["x"]}}}, "datasets.square: .*Did you mean 'immutable'"),
        ({"datasets": {"square": {"drop": ["z"]}}}, "drop: unknown column 'z'"),
        ({"datasets": {"mine": {"path": "mine.csv"}}}, "`target` is required"),
        ({"datasets": {"mine": {"path": "mine.csv", "target": "y"}}}, "datasets.mine: .*mine.csv"),
        ({"models": {"mine": {"path": "mine.json"}}}, "models.mine: there is no file"),
        ({"override": [{"where": {"model": "halfs"}}]}, "override.0.where: .*Did you mean 'halves'"),
        ({"override": [{"explainers": {"mirror": {"timeot": 1}}}]}, "Did you mean 'timeout'"),
        ({"override": [{"where": {"distance": "manhattan"}, "models": {"halves": {}}}]}, "only be chosen by"),
        ({"override": [{"where": {"model": "a"}, "models": {"halves": {}}}]}, "`where` picks another model"),
        ({"count": 0}, "count: input should be greater than or equal to 1"),
        ({"explainers": {"mirror": {"sweep": {"fault_row": []}}}}, "sweep.fault_row: list should have at least 1"),
        ({"explainers": {"mirror": {"sweep": {"fault_row": [1, 1]}}}}, "sweep.fault_row: 1 is listed twice"),
        ({"explainers": {"mirror": {"sweep": {"fault_rw": [1]}}}}, "mirror.sweep: .*Did you mean 'fault_row'"),
        ({"explainers": {"mirror": {"sweep": dict.fromkeys("abcdefghi", tuple(range(99)))}}}, "limit is 100,000"),
        ({"datasets": {"square": {"group_by": "xx"}}}, "group_by: unknown column 'xx'"),
        ({"datasets": {"square": {"group_by": "x"}}}, "group_by: 'x' has 120 distinct values"),
        ({"datasets": {"square": {"group_by": "side"}}}, "group_by: set `target_class`"),
        ({"exclude": [{"dataset": "square"}]}, "no cell is left"),
    ],
)
def test_an_error_is_reported_with_its_file_and_key(project, keys, message):
    with pytest.raises(InputError, match=f"bench.toml: .*{message}"):
        project.make_plan(**keys)


def test_all_errors_are_reported_at_once(project):
    with pytest.raises(InputError, match=r"(?s)'sqare'.*'halfs'"):
        project.make_plan(datasets={"sqare": {}}, models={"halfs": {}})


@pytest.mark.parametrize(("content", "message"), [(b"seed = ", "not valid TOML"), ("é".encode("utf-16"), "not UTF-8")])
def test_a_file_that_is_not_toml(project, content, message):
    project.file.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_config(project.file)


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(project):
    clean = read_config(project.file).written
    project.file.write_bytes(project.file.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_config(project.file).written == clean


def test_errors_that_need_the_data_or_a_library_come_before_any_cell(project):
    project.write_config(
        datasets={"square": {"immutable": ["xx"]}, "other": {"use": "square", "target_class": 7}},
        models={"halves": {}, "decision_tree": {"params": {"max_dept": 2}}},
    )
    _, errors = project.run(status=2)
    for expected in ("Did you mean 'x'", "unknown target class 7", "Did you mean 'max_depth'"):
        assert expected in errors
    assert not (project.directory / "results" / "store").exists()


def test_an_optional_dataset_is_skipped_with_one_line(project, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CFBENCH_HOME", str(tmp_path / "empty"))
    plan = project.make_plan(datasets={"square": {}, "wine": {"optional": True}, "heloc": {"optional": True}})
    assert [group.dataset for group in plan.groups] == ["square"]
    (notice,) = caplog.messages
    assert "wine, heloc" in notice
    assert "cfbench fetch" in notice
    with pytest.raises(InputError, match="cfbench fetch"):
        project.make_plan(datasets={"wine": {}})


@pytest.mark.parametrize(
    ("keys", "changes"),
    [
        ({"seed": 1}, True),
        ({"count": 2}, True),
        ({"datasets": {"square": {"rows": 25}}}, True),
        ({"datasets": {"square": {"rows": 24, "immutable": ["y"]}}}, True),
        ({"datasets": {"square": {"rows": 24, "drop": ["y"]}}}, True),
        ({"models": {"halves": {"params": {"threshold": 0.4}}}}, True),
        ({"explainers": {"mirror": {"params": {"row_seconds": 1}}}}, True),
        ({"distances": ["cosine"]}, True),
        ({"explainers": {"renamed": {"use": "mirror", "timeout": 5}}}, False),
        ({"metrics": ["height"]}, False),
    ],
)
def test_the_cache_key_follows_what_can_change_a_candidate(project, keys, changes):
    before, after = (project.make_plan(**each).groups[0].cells[0].key for each in ({}, keys))
    assert (before != after) == changes


def test_the_split_is_scikit_learns(project):
    spec = project.make_plan(seed=7).groups[0].spec
    expected = train_test_split(spec.data.table, test_size=0.3, random_state=7)
    assert [subset.index.tolist() for subset in split_data(spec)] == [subset.index.tolist() for subset in expected]


def test_rows_already_in_the_target_class_are_not_explained(project):
    plan = project.make_plan(datasets={"square": {"rows": 10, "target_class": 1}})
    prepared = prepare_model(plan.groups[0].spec, plan.registry)
    test = split_data(plan.groups[0].spec)[1]
    assert prepared.test_indices.tolist() == np.flatnonzero(test.x <= 0.5)[:10].tolist()
    assert prepared.context.rows.tolist() == test[["x", "y"]].iloc[prepared.test_indices].to_numpy().tolist()
    assert prepared.metadata.accuracy == 1


def test_a_rule_reads_a_dropped_column_of_a_named_dataset(project):
    plan = project.make_plan(datasets={"square": {"rows": 5, "drop": ["y"], "rules": ["x <= old.y"]}})
    context = prepare_model(plan.groups[0].spec, plan.registry).context
    assert [feature.name for feature in context.space.features] == ["x"]
    assert context.extra_columns.ravel().tolist() == split_data(plan.groups[0].spec)[1]["y"][:5].tolist()


def test_group_by_is_not_part_of_the_cache_key(project):
    tables = {"target_class": 1}, {"target_class": 1, "group_by": "side"}
    assert len({project.make_plan(datasets={"square": table}).groups[0].cells[0].key for table in tables}) == 1


def test_group_by_takes_a_one_hot_group(project):
    table = pd.DataFrame({"is_a": [1, 0, 0], "is_b": [0, 1, 0], "label": [0, 1, 0]})
    table.to_csv(project.directory / "data.csv", index=False)
    keys = {"path": "data.csv", "test": "data.csv", "target": "label", "one_hot": {"kind": ["is_a", "is_b"]}}
    plan = project.make_plan(datasets={"own": keys | {"group_by": "kind", "target_class": 1}})
    assert plan.groups[0].group_values == ("is_a", "is_b", "none")
