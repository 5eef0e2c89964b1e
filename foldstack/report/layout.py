"""Top-to-bottom layered layout of a directed acyclic graph, by Sugiyama's method."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

_SWEEP_PAIR_COUNT = 4

type _Vertex = tuple[str, int]
"""A node name and a layer: the node itself or, in a higher layer, the dummy node shared by its long incoming edges."""


@dataclass(frozen=True)
class Position:
    x: float
    """The center. The left edge of the layout is at 0."""
    layer: int


@dataclass(frozen=True)
class GraphLayout:
    nodes: dict[str, Position]
    dummy_nodes: list[Position]
    """The points at which edges cross a layer."""
    segments: list[tuple[Position, Position]]
    """The edges, split so that each segment joins adjacent layers."""


def compute_layout(dependencies: Mapping[str, Collection[str]], widths: Mapping[str, float], gap: float) -> GraphLayout:
    """Position each node below its `dependencies`, at least `gap` from its neighbors in the same layer."""
    depths = _compute_depths(dependencies)
    segments = sorted(
        {
            *pairwise([(source, depths[source]), *((name, layer + 1) for layer in range(depths[source], depths[name]))])
            for name in dependencies
            for source in dependencies[name]
        }
    )
    predecessors, successors = defaultdict(list), defaultdict(list)
    for source_vertex, target_vertex in segments:
        successors[source_vertex].append(target_vertex)
        predecessors[target_vertex].append(source_vertex)
    vertex_widths = dict.fromkeys(predecessors, 0.0) | {(name, depths[name]): widths[name] for name in dependencies}
    layers: list[list[_Vertex]] = [
        sorted(vertex for vertex in vertex_widths if vertex[1] == depth) for depth in sorted(set(depths.values()))
    ]

    x = dict.fromkeys(vertex_widths, 0.0)
    downward_sweep, upward_sweep = (layers, predecessors), (layers[::-1], successors)
    for ordered_layers, neighbors in [downward_sweep, *[upward_sweep, downward_sweep] * _SWEEP_PAIR_COUNT]:
        for layer in ordered_layers:
            barycenters = {vertex: fmean(x[neighbor] for neighbor in neighbors[vertex] or [vertex]) for vertex in layer}
            layer.sort(key=barycenters.__getitem__)
            padded_widths = [vertex_widths[vertex] + gap for vertex in layer]
            centers = _remove_overlaps([barycenters[vertex] for vertex in layer], padded_widths)
            x.update(zip(layer, centers, strict=True))

    left_edge = min((x[vertex] - vertex_widths[vertex] / 2 for vertex in x), default=0)
    positions = {vertex: Position(x[vertex] - left_edge, vertex[1]) for vertex in x}
    return GraphLayout(
        {name: positions[name, depths[name]] for name in dependencies},
        [positions[name, depth] for name, depth in positions if depth != depths[name]],
        [(positions[source], positions[target]) for source, target in segments],
    )


def _compute_depths(dependencies: Mapping[str, Collection[str]]) -> dict[str, int]:
    depths: dict[str, int] = {}
    for name in TopologicalSorter(dependencies).static_order():
        depths[name] = max((depths[source] + 1 for source in dependencies[name]), default=0)
    return depths


def _remove_overlaps(centers: Sequence[float], widths: Sequence[float]) -> list[float]:
    """Return the ordered, non-overlapping positions nearest to `centers`, by isotonic regression."""
    offsets = [sum(widths[:index]) + width / 2 for index, width in enumerate(widths)]
    pools: list[list[float]] = []
    for center, offset in zip(centers, offsets, strict=True):
        pools.append([center - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = [fmean(pool) for pool in pools for _ in pool]
    return [offset + shift for offset, shift in zip(offsets, shifts, strict=True)]
