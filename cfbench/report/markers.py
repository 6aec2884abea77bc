"""Keep each marker of a scatter plot identifiable: nest those that coincide, and place names beside them."""

import copy
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from cfbench.utils.arrays import Floats

# Markers coincide if they are nearer than this share of each axis.
COINCIDENCE_TOLERANCE = 0.012
# A marker grows by this share of its size for each one that is drawn over it, up to `MAX_NESTING_DEPTH` times.
NESTING_GROWTH, MAX_NESTING_DEPTH = 0.55, 3
LABEL_FONT_SIZE = 7
# The gaps between a marker's centre and its label that are tried, in points. All but the first get a leader line.
LABEL_DISTANCES = (6, 14, 22, 32, 44)
LABEL_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1), (0.7, 0.7), (-0.7, 0.7), (0.7, -0.7), (-0.7, -0.7))
# A label keeps this many points from other markers, so that it is not taken for theirs.
MARKER_CLEARANCE = 3
# A label has its marker's colour, darkened by this factor for contrast.
LABEL_BRIGHTNESS = 0.75
POINTS_PER_INCH = 72


def nest_coinciding_markers(axes: Axes, markers: Sequence[Line2D]) -> list[Line2D]:
    """Enlarge each one-point line that a later one would hide. Return copies of the original size, for a legend."""
    originals = [copy.copy(marker) for marker in markers]
    axes.autoscale_view()
    positions = (axes.transScale + axes.transLimits).transform(_get_positions(markers))
    is_near = (np.abs(positions[:, None] - positions) < COINCIDENCE_TOLERANCE).all(axis=2)
    for marker, depth in zip(markers, np.triu(is_near, 1).sum(axis=1), strict=True):
        marker.set_markersize(marker.get_markersize() * (1 + NESTING_GROWTH * min(depth, MAX_NESTING_DEPTH)))
        # An enlarged marker must not hide its other neighbours.
        marker.set_zorder(marker.get_zorder() - depth / 100)
    return originals


def label_markers(axes: Axes, markers: Sequence[Line2D], labels: Sequence[str]) -> None:
    """Put each label at the nearest free position around its marker, or else at the one of least overlap."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.draw_without_rendering()
    to_points = POINTS_PER_INCH / figure.dpi
    frame = Bbox(axes.bbox.get_points() * to_points)
    positions = _get_positions(markers)
    centres = axes.transData.transform(positions) * to_points
    marker_boxes = [
        _build_box(centre, np.full(2, marker.get_markersize())).padded(MARKER_CLEARANCE)
        for centre, marker in zip(centres, markers, strict=True)
    ]
    label_boxes: list[Bbox] = []
    for index, (label, position, centre) in enumerate(zip(labels, positions, centres, strict=True)):
        occupied = [*marker_boxes[:index], *marker_boxes[index + 1 :], *label_boxes]
        size = _measure_label(axes, label) * to_points
        candidates = [
            (distance, _build_box(centre + distance * direction + np.sign(direction) * size / 2, size))
            for distance in LABEL_DISTANCES
            for direction in np.array(LABEL_DIRECTIONS)
        ]
        distance, box = min(candidates, key=lambda candidate: _compute_obscured_area(candidate[1], frame, occupied))
        label_boxes.append(box.padded(1))
        colour = tuple(LABEL_BRIGHTNESS * channel for channel in to_rgb(markers[index].get_color()))
        leader = {"arrowstyle": "-", "linewidth": 0.6, "color": colour, "shrinkA": 0, "shrinkB": 3}
        axes.annotate(
            label,
            position,
            box.get_points().mean(axis=0) - centre,
            textcoords="offset points",
            arrowprops=None if distance == LABEL_DISTANCES[0] else leader,
            size=LABEL_FONT_SIZE,
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0},
            color=colour,
            zorder=2.5,
            ha="center",
            va="center",
            in_layout=False,
        )


def _get_positions(markers: Sequence[Line2D]) -> Floats:
    return np.vstack([marker.get_xydata() for marker in markers])


def _measure_label(axes: Axes, label: str) -> Floats:
    """Measure the width and the height of `label`, in pixels."""
    text = axes.text(0, 0, label, size=LABEL_FONT_SIZE, transform=axes.transAxes)
    size = np.asarray(text.get_window_extent().size)
    text.remove()
    return size


def _build_box(centre: Floats, size: Floats) -> Bbox:
    return Bbox([centre - size / 2, centre + size / 2])


def _compute_obscured_area(box: Bbox, frame: Bbox, occupied: Sequence[Bbox]) -> int:
    """Compute the area of `box` that lies outside `frame` or on `occupied`, in whole square points."""
    corners = np.array([other.get_points() for other in (frame, *occupied)])
    overlaps = (np.minimum(box.max, corners[:, 1]) - np.maximum(box.min, corners[:, 0])).clip(min=0).prod(axis=1)
    return round(float(box.width * box.height - overlaps[0] + overlaps[1:].sum()))
