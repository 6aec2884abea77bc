"""Explainers are compared only on cells that they all take."""

import pandas as pd
import pytest
from numpy import nan

from cfbench.report import Report
from cfbench.report.digest import build_digest
from tests.report.factories import build_results, generate_cells, get_table_data, get_table_rows, make_cell

DECLINED = {"status": "unsupported", "declined": True}


def test_adding_a_declined_model_changes_no_number_on_the_other_models():
    cells = list(generate_cells(explainers=4, datasets=2, models=2, distances=1, rows=6))
    network = {"dataset": "compas", "model": "mlp", "family": "network"}
    added = [
        *(make_cell(name, [nan] * 6, **network, **DECLINED) for name in ("exact", "focus")),
        make_cell("feature_tweaking", [2] * 6, **network),
        make_cell("random_perturbation", [1] * 6, **network),
    ]
    before, after = Report(build_results(*cells)), Report(build_results(*cells, *added))
    for name in ("leaderboard", "pairwise", "metrics", "timers", "friedman", "pairwise_tests"):
        expected, actual = (
            get_table_data(report, name).drop(columns=["coverage", "group"], errors="ignore")
            for report in (before, after)
        )
        pd.testing.assert_frame_equal(actual[: len(expected)], expected)
    assert [row[:4] for row in get_table_rows(after, "leaderboard")] == [
        ["1: trees", "exact", "reference", "80.0%"],
        ["1: trees", "focus", "1", "80.0%"],
        ["1: trees", "feature_tweaking", "2", "100%"],
        ["1: trees", "random_perturbation", "3", "100%"],
        ["2: network", "random_perturbation", "1", "100%"],
        ["2: network", "feature_tweaking", "2", "100%"],
    ]


@pytest.mark.parametrize("extra_cells", [[], [make_cell("partial", [nan], model="hard", **DECLINED)]])
def test_declined_or_excluded_cell_is_no_loss(extra_cells):
    cells = [make_cell("partial", [1]), make_cell("complete", [2]), make_cell("complete", [9], model="hard")]
    leaderboard = Report(build_results(*cells, *extra_cells)).analysis.leaderboard
    assert leaderboard[["explainer", "rank", "score", "coverage"]].to_numpy().tolist() == [
        ["partial", 1, 1, 0.5],
        ["complete", 2, 0.5, 1],
        ["complete", 1, 1, 1],
    ]


def test_explainer_that_declines_every_cell_is_named():
    report = Report(build_results(make_cell("a", [1]), make_cell("b", [nan], **DECLINED)))
    assert "Not ranked, since they take no scored cell: b." in report.render_text()
    assert "Leaderboard" in Report(build_results(make_cell("b", [nan], **DECLINED))).render_text()


def test_gaps_to_the_optimum_and_to_the_best_known_cover_separate_rows():
    report = Report(build_results(make_cell("prover", [1, 10], [1, 0]), make_cell("heuristic", [1.5, 40])))
    assert report.summary.loc[1, ["optimum_gap", "best_known_gap"]].tolist() == [0.5, 3]
    assert report.analysis.leaderboard.loc[1, ["median_gap", "median_best_known_gap"]].tolist() == [0.5, 3]


def test_score_is_a_range_from_the_bounds_where_a_row_is_unproved():
    report = Report(build_results(make_cell("prover", [1, 10], [1, 5]), make_cell("heuristic", [2, 40])))
    assert report.summary.loc[1, ["score_low", "score"]].tolist() == [(1 / 2 + 5 / 40) / 2, (1 / 2 + 10 / 40) / 2]
    table = report.analysis.build_leaderboard_table()
    assert [row[table.header.index("Score")].text for row in table.rows] == ["0.750 to 1.000", "0.312 to 0.375"]


def test_refuted_prover_is_a_competitor():
    leaderboard = Report(build_results(make_cell("wrong", [2], [2]), make_cell("a", [1]))).analysis.leaderboard
    assert leaderboard[["explainer", "rank"]].to_numpy().tolist() == [["a", 1], ["wrong", 2]]


def test_terminal_does_not_average_over_a_distance_that_one_explainer_declines():
    cells = []
    for dataset in "abcdef":
        cells += [make_cell(name, [1], dataset=dataset) for name in ("partial", "complete")]
        cells.append(make_cell("partial", [nan], dataset=dataset, distance="cosine", **DECLINED))
        cells.append(make_cell("complete", [1, nan], dataset=dataset, distance="cosine"))
    tables = {table.name: table for table in build_digest(Report(build_results(*cells)).analysis)}
    assert [[entry.text for entry in row] for row in tables["reliability"].rows] == [
        ["1: trees", "partial", "100%"],
        ["1: trees", "complete", "100%"],
        ["2: trees", "complete", "50.0%"],
    ]
