"""Line and scatter charts, rendered by matplotlib as inline SVG.

The page sets titles and legends in HTML. A user's text therefore never reaches matplotlib, whose fonts lack many
scripts and which gives `$` and a leading underscore a meaning.
"""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
lazy import matplotlib
lazy from matplotlib.backends.backend_svg import FigureCanvasSVG
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import MaxNLocator

COLORS = frozendict(blue="#2f6fc2", orange="#d9730d", green="#1f8553", gray="#8b95a1")

_POINTS_PER_INCH = 72
_WIDTH, _HEIGHT = 466, 256
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 20, 16, 40
"""Margins in points. They are fixed because automatic layout draws the figure twice."""
_LINE_STYLES: frozendict[str, dict[str, Any]] = frozendict(
    line={"linewidth": 2},
    thin={"linewidth": 1.4, "alpha": 0.6},
    dots={"linewidth": 3.5, "alpha": 0.45},
    dashed={"linewidth": 1.2, "linestyle": "--"},
)
_RC_PARAMS: dict[Any, Any] = {
    "svg.fonttype": "none",  # Text stays text.
    "svg.hashsalt": "foldstack",
    "text.parse_math": False,
    "font.family": "DejaVu Sans",  # Ships with matplotlib, so text positions do not depend on the installed fonts.
    "font.size": 12,
    "path.simplify": False,  # Simplification drops the zero-length segments that draw dots.
    "path.snap": False,
    "lines.solid_capstyle": "round",
    "axes.grid": True,
    "grid.color": "#e2e6ea",
    "axes.labelcolor": "#56606b",
    "xtick.color": "#56606b",
    "ytick.color": "#56606b",
    "xtick.bottom": False,
    "ytick.left": False,
    "axes.xmargin": 0,
    "axes.titley": 1,  # Skips the automatic title placement, which measures every tick label.
}
_EMPTY_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@dataclass(frozen=True)
class ChartSeries:
    x: np.ndarray
    y: np.ndarray
    color: Literal["blue", "orange", "green", "gray"] = "blue"
    style: Literal["line", "thin", "dots", "dashed"] = "line"
    label: str = ""
    """The legend entry, or empty for none."""


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[ChartSeries]
    limits: tuple[float, float] | None = None
    """The range of both axes, which must contain every point. None fits each axis to the data."""


def render_chart(chart: Chart) -> str:
    """Return the plot area and axes of `chart` as a deterministic `<svg>` element without ids or references."""
    with _use_report_style():
        figure = Figure((_WIDTH / _POINTS_PER_INCH, _HEIGHT / _POINTS_PER_INCH), frameon=False)
        plot_width, plot_height = _WIDTH - _LEFT - _RIGHT, _HEIGHT - _TOP - _BOTTOM
        bounds = (_LEFT / _WIDTH, _BOTTOM / _HEIGHT, plot_width / _WIDTH, plot_height / _HEIGHT)
        axes = figure.add_axes(bounds, frameon=False, xlabel=chart.x_label, ylabel=chart.y_label)
        axes.xaxis.set_label_coords(0.5, -24 / plot_height)
        axes.yaxis.set_label_coords(-50 / plot_width, 0.5)
        for series in chart.series:
            axes.plot(*_get_vertices(series), color=COLORS[series.color], clip_on=False, **_LINE_STYLES[series.style])
        if chart.limits:
            axes.set(xlim=chart.limits, ylim=chart.limits)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
        document = io.StringIO()
        FigureCanvasSVG(figure).print_svg(document, metadata=_EMPTY_METADATA)
    return _to_inline_svg(document.getvalue())


def compute_bin_means(values: np.ndarray, max_bin_count: int) -> np.ndarray:
    """Split `values` into at most `max_bin_count` consecutive bins of near-equal size, and return their means."""
    return np.array([chunk.mean(dtype=float) for chunk in np.array_split(values, max_bin_count) if len(chunk)])


@contextmanager
def _use_report_style() -> Iterator[None]:
    """Apply `_RC_PARAMS` over matplotlib's defaults, ignoring the user's `matplotlibrc` and `MPLBACKEND`."""
    # Jupyter exports a backend that this environment may lack, and then the lazy import of matplotlib would raise.
    backend = os.environ.pop("MPLBACKEND", None)
    try:
        with matplotlib.rc_context():
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(_RC_PARAMS)
            yield
    finally:
        if backend is not None:
            os.environ["MPLBACKEND"] = backend


def _get_vertices(series: ChartSeries) -> np.ndarray:
    """Return the x and y coordinates of the finite points of `series`, with shape (2, vertex_count).

    A dot is a zero-length segment with round caps, followed by NaN. One such path is smaller and faster to write than
    an SVG element for each marker.
    """
    vertices = np.array([series.x, series.y], float)
    vertices = vertices[:, np.isfinite(vertices).all(axis=0)]
    if series.style == "dots" or vertices.shape[1] == 1:
        vertices = vertices.repeat(3, axis=1)
        vertices[:, 2::3] = np.nan
    return vertices


def _to_inline_svg(document: str) -> str:
    """Remove the XML prolog, the definitions and the attributes that would affect the enclosing page.

    Every figure has the same group ids, and its style sheet has a `*` selector. Nothing visible needs a clip path.
    """
    element = document[document.index("<svg") :]
    element = re.sub(r"<defs>.*?</defs>", "", element, flags=re.DOTALL)
    return re.sub(r'(?<=<g) id="[^"]*"| clip-path="[^"]*"', "", element)
