"""Plots of distance against target probability, with the proved frontier under the explainers."""

from collections.abc import Iterator
from itertools import islice

import pandas as pd
from matplotlib.ticker import LogLocator, NullLocator

from cfbench.report.analysis import Analysis
from cfbench.report.figures import (
    REFERENCE_COLOUR,
    Plot,
    create_figure,
    describe_omissions,
    format_label,
    render_figure,
)
from cfbench.report.frontier import FRONTIER_COLUMNS, PROBABILITY_COLUMN, compute_frontier, select_frontier_outcomes
from cfbench.report.gap_plots import AXES_HEIGHT, Styles
from cfbench.report.markers import nest_coinciding_markers
from cfbench.report.table import format_fraction
from cfbench.utils.file_names import make_file_stem

MAX_PLOT_COUNT = 24
# Distances that span a larger ratio get a logarithmic axis, which keeps the nearest explainers apart.
MAX_LINEAR_RATIO = 10
PLOT_KEYS = ["dataset", "model", "distance"]
ROW_KEYS = ["seed", "row"]
FRONTIER_LABEL = "Proved frontier"
CAPTION = (
    "Each explainer's mean over the rows that it found; lower right is better. The line is the least mean distance "
    "that the rows' proved bounds give, at the probabilities that the explainers reached."
)


def plot_frontiers(analysis: Analysis, styles: Styles) -> Iterator[Plot]:
    """Plot each dataset, model and distance that has frontier points. Its seeds are pooled."""
    problems = select_frontier_outcomes(analysis.results).groupby(PLOT_KEYS, sort=False)
    for number, (labels, outcomes) in enumerate(islice(problems, MAX_PLOT_COUNT), 1):
        scope = dict(zip(PLOT_KEYS, map(str, labels), strict=True))
        cells = analysis.cells[(analysis.cells[PLOT_KEYS] == list(labels)).all(axis=1)]
        shares = outcomes.groupby("explainer", sort=False).size() / len(outcomes.drop_duplicates(ROW_KEYS))
        caption = CAPTION + describe_omissions(list(cells["explainer"]), list(shares.index))
        if (shares < 1).any():
            caption += (
                " A hollow marker covers only the legend's share of the line's rows, so it can lie below the line."
            )
        if problems.ngroups > MAX_PLOT_COUNT:
            caption += f" Only the first {MAX_PLOT_COUNT} of {problems.ngroups} such plots are drawn."
        yield Plot(
            f"frontier_{number}_{make_file_stem('_'.join(scope.values()))}".rstrip("_"),
            f"Distance against confidence: {', '.join(scope.values())}",
            caption,
            _draw_frontier(outcomes, shares, scope["distance"], styles),
            scope,
            "Frontiers",
        )


def _draw_frontier(outcomes: pd.DataFrame, shares: pd.Series, distance: str, styles: Styles) -> dict[str, bytes]:
    """Draw one problem. `shares` is each explainer's fraction of the rows that any explainer found."""
    labels = [
        format_label(name, 50) + ("" if share == 1 else f" ({format_fraction(share)})")
        for name, share in shares.items()
    ]
    axes = create_figure(AXES_HEIGHT, [*labels, FRONTIER_LABEL]).subplots()
    means = outcomes.groupby("explainer")[[PROBABILITY_COLUMN, "value"]].mean()
    handles = []
    for name, share in shares.items():
        style = {**styles[str(name)], "linestyle": "none", "fillstyle": "full" if share == 1 else "none"}
        handles += axes.plot(*means.loc[name], markersize=7, zorder=3, clip_on=False, **style)
    points = outcomes[list(FRONTIER_COLUMNS)].to_numpy()
    frontier = compute_frontier(points[indices] for indices in outcomes.groupby(ROW_KEYS).indices.values())
    line = axes.plot(*frontier.T, color=REFERENCE_COLOUR, linewidth=1.3)
    if 0 < MAX_LINEAR_RATIO * frontier[:, 1].min() < means["value"].max():
        axes.set_yscale("log")
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_locator=NullLocator())
    else:
        axes.set_ylim(bottom=0)
    handles = [*nest_coinciding_markers(axes, handles), *line]
    axes.set(xlabel="Mean target probability", ylabel=f"Mean {format_label(distance)} distance")
    axes.grid()
    return render_figure(axes, handles, [*labels, FRONTIER_LABEL])
