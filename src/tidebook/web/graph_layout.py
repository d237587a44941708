"""Lays out the boxes and arrows of a group's graph, for drawing as SVG."""

from collections import Counter
from typing import NamedTuple

from tidebook.reports.flows import Node

BOX_WIDTH, BOX_HEIGHT = 184, 58
_COLUMN_STEP, _ROW_STEP = BOX_WIDTH + 44, BOX_HEIGHT + 18
_MARGIN = 2


class Graph(NamedTuple):
    """A graph's size, the position of each box, and its arrows."""

    width: int
    height: int
    boxes: list[tuple[Node, int, int]]
    edges: list[str]
    """SVG paths."""


def lay_out(nodes: list[Node]) -> Graph:
    """Place each level in a column. An arrow that skips a level runs between the rows, so that no box hides it."""
    boxes_in_level, boxes = Counter[int](), []
    for node in nodes:
        boxes.append((node, _MARGIN + node.level * _COLUMN_STEP, _MARGIN + boxes_in_level[node.level] * _ROW_STEP))
        boxes_in_level[node.level] += 1
    edges = [_edge_path(*boxes[earlier][1:], x, y) for node, x, y in boxes for earlier in node.after]
    width = max((x for _, x, _ in boxes), default=0) + BOX_WIDTH + _MARGIN
    return Graph(width, max(boxes_in_level.values(), default=1) * _ROW_STEP, boxes, edges)


def _edge_path(from_x: int, from_y: int, to_x: int, to_y: int) -> str:
    gap, middle = _COLUMN_STEP - BOX_WIDTH, BOX_HEIGHT // 2

    def curve(x: int, y: int, end_y: int) -> str:
        return f"C{x + gap // 2} {y} {x + gap // 3} {end_y} {x + gap - 6} {end_y}"

    x, y = from_x + BOX_WIDTH, from_y + middle
    path = f"M{x} {y}"
    if to_x - from_x > _COLUMN_STEP:
        lane = from_y + (BOX_HEIGHT + _ROW_STEP) // 2
        path += f"{curve(x, y, lane)}H{to_x - gap}"
        x, y = to_x - gap, lane
    return f"{path}{curve(x, y, to_y + middle)}h5"
