from itertools import combinations
from xml.etree import ElementTree

import pytest
from matplotlib.text import Text
from numpy import nan

from cfbench.report import Report
from cfbench.report.figures import assign_styles, create_figure
from cfbench.report.markers import label_markers, nest_coinciding_markers
from cfbench.report.plots import draw_plots
from tests.report.factories import build_results, get_table_data, get_table_rows, make_cell


def read_texts(plot):
    return set(ElementTree.fromstring(plot.files["svg"]).itertext())


def test_every_plot_draws_or_names_each_of_23_explainers():
    names = [f"method_{index}" for index in range(22)]
    cells = [make_cell(name, [1 + index] * 2) for index, name in enumerate(names)]
    analysis = Report(build_results(*cells, make_cell("finds_nothing", [nan] * 2))).analysis
    plots = draw_plots(analysis)
    assert [plot.name for plot in plots] == ["gap_against_time", "within_factor", "trade_offs", "changes_1_loans"]
    for plot in plots:
        assert set(names) <= read_texts(plot)
        assert "finds_nothing" in read_texts(plot) or "finds_nothing" in plot.caption
    assert len({(style["color"], style["marker"]) for style in assign_styles(analysis).values()}) == 23


def test_labels_of_clustered_markers_do_not_overlap_and_hidden_markers_grow():
    axes = create_figure(4).subplots()
    positions = [(0, 0), (0, 0), (0.02, 0.01), (-0.02, 0.02), (0.03, -0.03), (1, 1), (-1, -1)]
    markers = [axes.plot(*position, "o", markersize=8)[0] for position in positions]
    originals = nest_coinciding_markers(axes, markers)
    assert markers[0].get_markersize() > markers[1].get_markersize()
    assert {marker.get_markersize() for marker in [*originals, markers[-1]]} == {8}
    label_markers(axes, markers, [f"method_{index}" for index in range(len(markers))])
    axes.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text).padded(-1) for text in axes.texts]
    assert len(boxes) == len(markers)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(axes.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_a_metric_named_like_a_distance_is_in_the_trade_offs():
    analysis = Report(build_results(make_cell("a", [1, 2]), metric="knn_distance")).analysis
    assert list(analysis.general_metrics) == ["knn_distance"]


def test_sweep_has_an_ablation_table_and_a_plot_for_each_parameter():
    cells = [
        make_cell(
            f"mine[{step_count},{greedy}]",
            [step_count * (1 + greedy)],
            dataset=dataset,
            base_explainer="mine",
            sweep={"steps": step_count, "greedy": greedy},
        )
        for dataset in "ab"
        for step_count in (4, 1)
        for greedy in (True, False)
    ]
    report = Report(build_results(*cells))
    assert [row[:4] for row in get_table_rows(report, "ablation_1_mine")] == [
        ["4", "true", "0.125", "-0.875"],
        ["4", "false", "0.250", "-0.750"],
        ["1", "true", "0.500", "-0.500"],
        ["1", "false", "1.000", "0.000"],
    ]
    plots = {plot.name: read_texts(plot) for plot in draw_plots(report.analysis)}
    assert {"steps", "greedy=true", "greedy=false"} <= plots["sweep_1_mine_steps"]
    assert {"greedy", "steps=4", "steps=1"} <= plots["sweep_1_mine_greedy"]
    assert {"mine[1,False] (1.0)", "mine[4,True] (4.0)"} <= plots["critical_difference"]


def test_timers_and_queries_are_separate_columns():
    report = Report(build_results(make_cell("a", [1, 1], warm_up_seconds=7.0, fit_seconds=5.0, queries=300.0)))
    assert get_table_data(report, "timers").iloc[0, 1:].tolist() == pytest.approx([7, 5, 1, 0.5, 300])
