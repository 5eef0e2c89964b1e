from itertools import combinations
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.report.dag import GraphNode, render_svg
from foldstack.report.layout import compute_layout

NODE_NAMES = "abcdefgh"


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sets(st.sampled_from(list(combinations(NODE_NAMES, 2)))), st.lists(st.integers(20, 200), min_size=8))
def test_edges_point_down_and_nodes_never_overlap(edges, node_widths):
    dependencies = {name: [source for source, target in edges if target == name] for name in NODE_NAMES}
    widths = dict(zip(NODE_NAMES, node_widths, strict=False))
    positions = compute_layout(dependencies, widths, 10).nodes
    assert all(positions[source].layer < positions[target].layer for source, target in edges)
    for a, b in combinations(NODE_NAMES, 2):
        distance = abs(positions[a].x - positions[b].x)
        assert positions[a].layer != positions[b].layer or distance > (widths[a] + widths[b]) / 2


def test_the_svg_is_valid_xml_with_escaped_labels():
    root = ElementTree.fromstring(render_svg({"a": GraphNode("<b>&", detail="</svg>"), "b": GraphNode("b", ("a",))}))
    assert [element.text for element in root.findall(".//{*}text")] == ["<b>&", "</svg>", "b"]
