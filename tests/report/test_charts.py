import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from foldstack.report.charts import COLORS, Chart, ChartSeries, render_chart

RENDER_SCRIPT = """
import sys
import numpy as np
import foldstack.report.page
from foldstack.report.charts import Chart, ChartSeries, render_chart

assert not {"matplotlib", "scipy", "sklearn"} & sys.modules.keys()
print(render_chart(Chart("title", "step", "loss", [ChartSeries(np.arange(3), np.arange(3))])), end="")
assert "matplotlib.pyplot" not in sys.modules
"""


def parse_subpaths(chart):
    """Return the vertices of each subpath of the blue series, in SVG coordinates."""
    paths = ElementTree.fromstring(render_chart(chart)).findall(".//{*}path")
    [path_data] = [path.get("d", "") for path in paths if COLORS["blue"] in path.get("style", "")]
    return [np.array(re.findall(r"[-\d.]+", subpath), float).reshape(-1, 2) for subpath in path_data.split("M")[1:]]


def test_axis_labels_and_ticks_are_text():
    chart = Chart("title", "$x$", "_y", [ChartSeries(np.arange(2), np.arange(2))], limits=(0, 1))
    texts = [element.text for element in ElementTree.fromstring(render_chart(chart)).findall(".//{*}text")]
    ticks = ["0.0", "0.2", "0.4", "0.6", "0.8", "1.0"]
    assert texts == [*ticks, "$x$", *ticks, "_y"]


def test_a_line_joins_its_finite_points_to_scale():
    series = ChartSeries(np.array([0, 1, 2, 4]), np.array([0, 3, np.nan, 4]))
    [vertices] = parse_subpaths(Chart("title", "x", "y", [series]))
    np.testing.assert_allclose((vertices[1] - vertices[0]) / (vertices[2] - vertices[0]), [1 / 4, 3 / 4], atol=1e-6)


@pytest.mark.parametrize(("style", "point_count"), [("dots", 1000), ("line", 1)])
def test_each_isolated_point_is_a_visible_dot(style, point_count):
    series = ChartSeries(*np.random.default_rng(0).random((2, point_count)), style=style)
    chart = Chart("title", "x", "y", [series])
    assert [len(vertices) for vertices in parse_subpaths(chart)] == [2] * point_count
    assert "stroke-linecap: round" in render_chart(chart)


@pytest.mark.filterwarnings("error")
def test_a_series_without_finite_points_gives_empty_axes():
    assert "<svg" in render_chart(Chart("title", "x", "y", [ChartSeries(np.arange(2), np.full(2, np.inf))]))


def test_matplotlib_is_imported_lazily_and_ignores_user_configuration(tmp_path):
    rc_path = tmp_path / "matplotlibrc"
    rc_path.write_text("text.usetex: True\naxes.labelsize: 30\n")
    environment = os.environ | {"MATPLOTLIBRC": str(rc_path), "MPLBACKEND": "not_installed"}
    svg = subprocess.check_output([sys.executable, "-c", RENDER_SCRIPT], env=environment, text=True)
    assert svg == render_chart(Chart("title", "step", "loss", [ChartSeries(np.arange(3), np.arange(3))]))
