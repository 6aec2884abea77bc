"""What all plots share: the style, each explainer's marker, and rendering as SVG and PDF."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from cfbench.report.analysis import Analysis
from cfbench.report.formats import truncate_middle
from cfbench.utils.escaping import escape_unprintable

FIGURE_WIDTH = 4.6
# Okabe and Ito's colours, then Paul Tol's: both are colour-blind safe. Markers and dashes serve greyscale print.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#661100", "#882255", "#999933"]
COLOURS += ["#332288", "#888888", "#44aa99"]
REFERENCE_COLOUR = "#000000"
MARKERS = "osD^vP<>Xph*"
# Markers and dashes shift by this many each time that the colours repeat. It is coprime to the 12 markers, so 144
# series have distinct pairs, and in the first 24 no colour has two triangles or two crosses.
STYLE_SHIFT = 5
DASHES = ["-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2))]
LEGEND_ROW_HEIGHT = 0.19
# A legend with a longer label has one column instead of two.
MAX_TWO_COLUMN_LABEL_LENGTH = 30
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cfbench",
    # Embed TrueType fonts, since publishers reject the default Type 3.
    "pdf.fonttype": 42,
}


class Plot(NamedTuple):
    """A rendered plot. `files` maps a file extension to the content."""

    name: str
    title: str
    caption: str
    files: dict[str, bytes]
    scope: Mapping[str, str] = MappingProxyType({})
    """The dataset, model, distance or group that the plot is about, for the page's filters."""
    section: str = "Plots"
    """The heading of the page's section that shows it."""


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's matplotlib style in place of the user's rcParams."""
    defaults = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    with mpl.rc_context(defaults | STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def get_style(index: int) -> dict[str, Any]:
    """Get the color, marker and linestyle of the series number `index`."""
    shifted_index = index + STYLE_SHIFT * (index // len(COLOURS))
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[shifted_index % len(MARKERS)],
        "linestyle": DASHES[shifted_index % len(DASHES)],
    }


def assign_styles(analysis: Analysis) -> dict[str, dict[str, Any]]:
    """Assign each explainer the color, marker and linestyle that it has in every plot. A reference is black."""
    references = analysis.groups[0].reference_explainers
    names = sorted(analysis.summary["explainer"].unique(), key=lambda name: name in references)
    return {
        name: get_style(index) | ({"color": REFERENCE_COLOUR} if name in references else {})
        for index, name in enumerate(names)
    }


def create_figure(height: float, legend_labels: Sequence[str] = ()) -> Figure:
    """Create a figure with `height` inches for its axes, plus the height of a legend of `legend_labels`."""
    legend_row_count = math.ceil(len(legend_labels) / _count_legend_columns(legend_labels))
    return Figure((FIGURE_WIDTH, height + LEGEND_ROW_HEIGHT * legend_row_count), layout="constrained")


def _count_legend_columns(labels: Sequence[str]) -> int:
    return 1 if max(map(len, labels), default=0) > MAX_TWO_COLUMN_LABEL_LENGTH else 2


def format_label(name: object, width: int = 25) -> str:
    """Format a user's label as one line of at most `width` characters."""
    return truncate_middle(escape_unprintable(str(name)), width)


def format_gap_axis(axis: Axis) -> None:
    """Label the ticks of an axis of gaps as percentages."""
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0%}" if value < 1e4 else f"{100 * value:g}%"))


def describe_omissions(expected: Sequence[str], drawn: Sequence[str]) -> str:
    """Return a sentence for a caption that names the explainers of `expected` that are not in `drawn`, if any."""
    omitted = [name for name in expected if name not in drawn]
    return f" Not drawn, since they have no value here: {', '.join(omitted)}." if omitted else ""


def render_figure(axes: Axes, handles: Sequence[Artist] = (), labels: Sequence[str] = ()) -> dict[str, bytes]:
    """Render the figure as SVG and PDF, with the legend below it. The output is deterministic."""
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    if handles:
        figure.legend(
            handles,
            [format_label(label, 60) for label in labels],
            loc="outside lower center",
            ncols=_count_legend_columns(labels),
            fontsize=8,
        )
    files = {}
    for extension, metadata in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
        figure.savefig(stream := io.BytesIO(), format=extension, metadata=metadata)
        files[extension] = stream.getvalue()
        # Freeze the layout: recomputing it costs as much as drawing.
        figure.set_layout_engine(None)
    return files
