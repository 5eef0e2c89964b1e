"""Renders the workflow graph as SVG."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Literal
from unicodedata import east_asian_width

from foldstack.report.layout import Position, compute_layout

type NodeRole = Literal["files", "preparation", "model", "prediction", "blend"]

_NODE_HEIGHT, _LAYER_SPACING, _NODE_GAP, _MARGIN = 42, 74, 22, 8
_MAX_LINE_LENGTH = 40
_EDGE_COLOR = "#8b95a1"
_FILL_AND_STROKE = frozendict(
    files=("#f3f4f6", "#8b95a1"),
    preparation=("#fdf3dc", "#c9982a"),
    model=("#e3eefc", "#3a76c4"),
    prediction=("#efe9fa", "#8465c0"),
    blend=("#dff3e8", "#2c8a5b"),
)


@dataclass(frozen=True)
class GraphNode:
    label: str
    dependencies: tuple[str, ...] = ()
    """The names of the nodes whose outputs it reads."""
    role: NodeRole = "files"
    """Selects the color."""
    detail: str = ""
    """A second line, in a smaller font."""


def render_svg(nodes: Mapping[str, GraphNode]) -> str:
    """Return an `<svg>` element that is valid both as a file and inline in HTML."""
    widths = {name: _estimate_node_width(node) for name, node in nodes.items()}
    layout = compute_layout({name: node.dependencies for name, node in nodes.items()}, widths, _NODE_GAP)
    right_edges = [position.x + widths[name] / 2 for name, position in layout.nodes.items()]
    right_edges += [position.x for position in layout.dummy_nodes]
    width = round(max(right_edges, default=0)) + 2 * _MARGIN
    height = max(map(_get_top, layout.nodes.values()), default=0) + _NODE_HEIGHT + 2 * _MARGIN
    edges = [_format_edge_segment(*segment) for segment in layout.segments]
    edges += [f"M{position.x:.0f} {_get_top(position) - 6}v{_NODE_HEIGHT + 6}" for position in layout.dummy_nodes]
    arrowheads = [
        f"M{position.x:.0f} {_get_top(position)}l-4 -7h8z"
        for name, position in layout.nodes.items()
        if nodes[name].dependencies
    ]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="The workflow" width="{width}" '
        f'height="{height}" viewBox="{-_MARGIN} {-_MARGIN} {width} {height}" text-anchor="middle" '
        'font-family="system-ui, Helvetica, Arial, sans-serif">',
        f'<path d="{"".join(edges)}" fill="none" stroke="{_EDGE_COLOR}" stroke-width="1.3"/>',
        f'<path d="{"".join(arrowheads)}" fill="{_EDGE_COLOR}"/>',
        *(_render_node(nodes[name], position, widths[name]) for name, position in layout.nodes.items()),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _get_top(position: Position) -> int:
    return position.layer * _LAYER_SPACING


def _format_edge_segment(source: Position, target: Position) -> str:
    """Return the SVG path data of a cubic Bézier curve from the bottom of `source` to the top of `target`."""
    start_y, end_y = _get_top(source) + _NODE_HEIGHT, _get_top(target) - 6
    middle_y = (start_y + end_y) // 2
    return f"M{source.x:.0f} {start_y}C{source.x:.0f} {middle_y} {target.x:.0f} {middle_y} {target.x:.0f} {end_y}"


def _render_node(node: GraphNode, position: Position, width: float) -> str:
    fill, stroke = _FILL_AND_STROKE[node.role]
    tooltip = f"{node.label}: {node.detail}" if node.detail else node.label
    label, detail = escape(_truncate_line(node.label)), escape(_truncate_line(node.detail))
    detail_element = f'<text y="33" font-size="11" fill="#56606b">{detail}</text>' if detail else ""
    return (
        f'<g transform="translate({position.x:.0f} {_get_top(position)})"><title>{escape(tooltip)}</title>'
        f'<rect x="{-width / 2:.0f}" width="{width:.0f}" height="{_NODE_HEIGHT}" rx="7" fill="{fill}" '
        f'stroke="{stroke}"/><text y="{18 if detail else 26}" font-size="13" font-weight="600" fill="#1c232b">'
        f"{label}</text>{detail_element}</g>"
    )


def _truncate_line(line: str) -> str:
    """Replace the middle of a `line` longer than `_MAX_LINE_LENGTH` with an ellipsis."""
    half_length = _MAX_LINE_LENGTH // 2
    return line if len(line) <= _MAX_LINE_LENGTH else f"{line[:half_length]}…{line[1 - half_length :]}"


def _estimate_node_width(node: GraphNode) -> float:
    return 28 + max(7.8 * _count_display_columns(node.label), 6.2 * _count_display_columns(node.detail), 60)


def _count_display_columns(line: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in _truncate_line(line))
