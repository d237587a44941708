"""Where the shapes of a group's graph go."""

from collections import Counter
from typing import NamedTuple

from tidebook.reports.flows import Node

BOX_WIDTH, BOX_HEIGHT = 184, 58
_ACROSS, _DOWN = BOX_WIDTH + 44, BOX_HEIGHT + 18
_MARGIN = 2


class Graph(NamedTuple):
    width: int
    height: int
    boxes: list[tuple[Node, int, int]]
    edges: list[str]
    """SVG paths."""


def graph(nodes: list[Node]) -> Graph:
    """Levels are columns. An arrow that skips one runs in the gap under the boxes, so that it passes behind none."""
    filled, boxes = Counter[int](), []
    for node in nodes:
        boxes.append((node, _MARGIN + node.level * _ACROSS, _MARGIN + filled[node.level] * _DOWN))
        filled[node.level] += 1
    edges = [_edge(*boxes[earlier][1:], x, y) for node, x, y in boxes for earlier in node.after]
    width = max((x for _, x, _ in boxes), default=0) + BOX_WIDTH + _MARGIN
    return Graph(width, max(filled.values(), default=1) * _DOWN, boxes, edges)


def _edge(from_x: int, from_y: int, to_x: int, to_y: int) -> str:
    gap, middle = _ACROSS - BOX_WIDTH, BOX_HEIGHT // 2

    def swing(x: int, y: int, end_y: int) -> str:
        return f"C{x + gap // 2} {y} {x + gap // 3} {end_y} {x + gap - 6} {end_y}"

    x, y = from_x + BOX_WIDTH, from_y + middle
    path = f"M{x} {y}"
    if to_x - from_x > _ACROSS:
        lane = from_y + (BOX_HEIGHT + _DOWN) // 2
        path += f"{swing(x, y, lane)}H{to_x - gap}"
        x, y = to_x - gap, lane
    return f"{path}{swing(x, y, to_y + middle)}h5"
