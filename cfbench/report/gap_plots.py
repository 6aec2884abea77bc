"""Plots of one group's gaps: against time, against each metric, and as a performance profile."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from cfbench.report.comparison_groups import ComparisonGroup
from cfbench.report.figures import (
    REFERENCE_COLOUR,
    Plot,
    create_figure,
    describe_omissions,
    format_gap_axis,
    format_label,
    render_figure,
)
from cfbench.report.leaderboard import compute_profiles
from cfbench.report.markers import label_markers, nest_coinciding_markers
from cfbench.report.scoring import Scores
from cfbench.report.summary import compute_medians
from cfbench.report.table import format_fraction

type Styles = Mapping[str, Mapping[str, Any]]

AXES_HEIGHT, PANEL_HEIGHT = 3.1, 1.9
# From this many explainers on, a name beside each marker replaces the legend, on taller axes.
MIN_LABELLED_COUNT, LABELLED_AXES_HEIGHT = 9, 4.4
# A star looks smaller than any other marker of its size.
STAR_SCALE = 1.4
TIME_MARGIN_DECADES = 0.15
PROFILE_POINT_COUNT, PROFILE_MARKER_SPACING = 200, 50


class Gap(NamedTuple):
    """The kind of gap that a group's plots show."""

    column: str
    label: str
    note: str


def _select_gap(group: ComparisonGroup) -> Gap:
    """Select the gap to the proved optimum if the group has one, and otherwise the gap to the best known."""
    if not group.cells["optimum_gap"].count():
        return Gap("best_known_gap", "Gap to the best known", " No optimum is proved.")
    note = f" It covers only the {format_fraction(group.proved_fraction)} of rows that are proved."
    return Gap("optimum_gap", "Gap to the optimum", note if group.proved_fraction < 1 else "")


def _format_legend_labels(group: ComparisonGroup, names: list[str]) -> list[str]:
    """Label each explainer, with its share of rows solved unless that is 100%."""
    solved = group.leaderboard.set_index("explainer")["solved"].map(format_fraction)
    return [format_label(name, 50) + ("" if solved[name] == "100%" else f" ({solved[name]})") for name in names]


def _get_marker_style(style: Mapping[str, Any], size: float) -> dict[str, Any]:
    size *= STAR_SCALE if style["marker"] == "*" else 1
    return {**style, "linestyle": "none", "markersize": size, "markeredgecolor": "white", "markeredgewidth": 0.6}


def _configure_gap_axis(axes: Axes, gap: Gap, gaps: pd.Series) -> None:
    # The axis is linear up to 1%, or up to 10% if no gap lies between 0 and that.
    linear_limit = 0.01 if gaps.max() < 1 or gaps.between(0, 0.1, inclusive="neither").any() else 0.1
    axes.set_yscale("symlog", linthresh=linear_limit, linscale=0.6)
    axes.set_ylim(-0.6 * linear_limit, max(0.1, 2 * gaps.max()))
    format_gap_axis(axes.yaxis)
    axes.grid()
    if gap.column == "optimum_gap":
        axes.axhline(0, color=REFERENCE_COLOUR, linewidth=0.8, zorder=1)


def plot_gap_against_time(group: ComparisonGroup, styles: Styles) -> Iterator[Plot]:
    """Plot each cell's gap against its time per row, and each explainer's medians."""
    gap = _select_gap(group)
    cells = group.cells[group.cells[gap.column].notna() & (group.cells["seconds_per_row"] > 0)]
    if cells.empty:
        return
    names = [name for name in group.explainers if name in set(cells["explainer"])]
    labels = _format_legend_labels(group, names)
    is_labelled = len(names) >= MIN_LABELLED_COUNT
    axes = (create_figure(LABELLED_AXES_HEIGHT) if is_labelled else create_figure(AXES_HEIGHT, labels)).subplots()
    medians, handles = compute_medians(group.cells, ["explainer"]), []
    for name in names:
        own_cells = cells[cells["explainer"] == name]
        cell_style: dict[str, Any] = _get_marker_style(styles[name], 3.5) | {"alpha": 0.25, "markeredgewidth": 0}
        axes.plot(1000 * own_cells["seconds_per_row"], own_cells[gap.column], **cell_style)
        median_time, median_gap = medians.loc[name, ["seconds_per_row", gap.column]]
        handles += axes.plot(1000 * median_time, median_gap, zorder=3, **_get_marker_style(styles[name], 9))
    decades = np.log10(1000 * cells["seconds_per_row"])
    axes.set_xscale("log")
    low, high = decades.min() - TIME_MARGIN_DECADES, decades.max() + TIME_MARGIN_DECADES
    # A narrow axis extends to whole decades, so that it has two ticks.
    axes.set_xlim(*10.0 ** np.array([low, high] if high - low >= 2 else [np.floor(low), np.ceil(high)]))
    axes.xaxis.set(major_locator=LogLocator(numticks=8), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    _configure_gap_axis(axes, gap, cells[gap.column])
    axes.set(xlabel="Milliseconds per row", ylabel=gap.label)
    legend_handles = nest_coinciding_markers(axes, handles)
    if is_labelled:
        label_markers(axes, handles, labels)
    caption = (
        "A small marker is a cell, and a large one the explainer's median; lower left is better. The time excludes "
        "fit. The gap is over the rows found, so the share solved follows the name of any explainer that missed some."
    )
    yield Plot(
        group.qualify_name("gap_against_time"),
        group.qualify_title("Gap against time"),
        caption + gap.note + describe_omissions(group.explainers, names),
        render_figure(axes) if is_labelled else render_figure(axes, legend_handles, labels),
        {"group": group.label},
    )


def plot_trade_offs(group: ComparisonGroup, metrics: Mapping[str, str], styles: Styles) -> Iterator[Plot]:
    """Plot each explainer's median gap against its mean of each metric. `metrics` maps names to "lower" or "higher"."""
    gap = _select_gap(group)
    gaps = compute_medians(group.cells, ["explainer"])[gap.column].dropna()
    means = group.cells.groupby("explainer")[[f"mean_{name}" for name in metrics]].mean().reindex(gaps.index)
    measured = [name for name in metrics if means[f"mean_{name}"].count()]
    if not measured:
        return
    names = [name for name in group.explainers if name in gaps.index]
    labels = _format_legend_labels(group, names)
    column_count = min(2, len(measured))
    row_count = math.ceil(len(measured) / column_count)
    figure = create_figure(max(AXES_HEIGHT, PANEL_HEIGHT * row_count), labels)
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    omissions = describe_omissions(group.explainers, names)
    for axes, metric in zip(panels, measured, strict=False):
        values = means[f"mean_{metric}"]
        handles = [axes.plot(values[name], gaps[name], **_get_marker_style(styles[name], 7))[0] for name in names]
        _configure_gap_axis(axes, gap, gaps)
        axes.margins(x=0.08)
        handles = nest_coinciding_markers(axes, handles)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set_xlabel(f"{format_label(metric)} {'←' if metrics[metric] == 'lower' else '→'}")
        if lacking := [name for name in names if np.isnan(values[name])]:
            omissions += f" No {metric} was measured for {', '.join(lacking)}."
    for axes in panels[len(measured) :]:
        axes.remove()
    figure.supylabel(gap.label, fontsize="medium")
    caption = (
        "Each explainer's median gap over cells, against its mean of each metric on the rows found. Lower is nearer, "
        "and an arrow points to the metric's better side."
    )
    yield Plot(
        group.qualify_name("trade_offs"),
        group.qualify_title("Trade-offs"),
        caption + gap.note + omissions,
        render_figure(panels[0], handles, labels),
        {"group": group.label},
    )


def plot_profile(group: ComparisonGroup, scores: Scores, styles: Styles) -> Plot:
    """Plot each explainer's share of rows solved within a factor of the nearest known distance."""
    factors = scores.factor[np.isfinite(scores.factor) & np.isin(scores.cell, group.summary.index)]
    max_factor = next((factor for factor in (2, 10) if np.mean(factors <= factor) > 0.99), 100)
    fractions = compute_profiles(group.summary, scores, np.geomspace(1, max_factor, PROFILE_POINT_COUNT))
    axes = create_figure(AXES_HEIGHT, group.explainers).subplots()
    handles = []
    for index, name in enumerate(group.explainers):
        # Stagger the markers, so that coinciding lines stay distinguishable.
        markers = (index * PROFILE_MARKER_SPACING // len(group.explainers), PROFILE_MARKER_SPACING)
        style = {**styles[name], "markevery": markers, "markersize": 4, "linewidth": 1.3, "clip_on": False}
        handles += axes.plot(fractions.columns, fractions.loc[name], zorder=4 - index / 100, **style)
    ticks = (
        [1, 1.1, 1.25, 1.5, 2]
        if max_factor == 2
        else [factor for factor in (1, 2, 5, 10, 20, 50, 100) if factor <= max_factor]
    )
    baseline = "the optimum" if group.proved_fraction == 1 else "the nearest known"
    axes.set(xscale="log", xlim=(1, max_factor), ylim=(0, 1.02), ylabel="Share of rows solved")
    axes.set_xlabel(f"Within this factor of {baseline}")
    axes.set_xticks(ticks, [f"{factor:g}" for factor in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid()
    caption = "Higher is better. Cells count equally, and a missed row is never within any factor."
    if group.proved_fraction < 1:
        caption += f" The nearest known is a proved optimum for {format_fraction(group.proved_fraction)} of rows."
    return Plot(
        group.qualify_name("within_factor"),
        group.qualify_title(f"Rows within a factor of {baseline}"),
        caption,
        render_figure(axes, handles, group.explainers),
        {"group": group.label},
    )
