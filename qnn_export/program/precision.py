"""What each node may compute in, from the first choice to the last before the CPU."""

from collections.abc import Collection, Mapping

from torch.fx import Graph, Node

from qnn_export.graph import nodes, ops
from qnn_export.graph.ops import aten
from qnn_export.quantizer.encodings import Precision, source
from qnn_export.quantizer.grid import Float
from qnn_export.quantizer.ranges import Range
from qnn_export.quantizer.weights import WeightFormat
from qnn_export.recipes import Choice

HALF = Choice(WeightFormat(16), Float.HALF)
_WIDEST_GRID = Choice(WeightFormat(8), 16)
_BEYOND_GRIDS = 1e30  # infinities, and finfo.min standing for one
_BEYOND_HALF = 3e4  # half of the largest fp16, for inputs that go further than the samples
_ORDER: list[Precision] = [8, 16, Float.HALF]


def ladders(
    graph: Graph, ranges: Mapping[str, Range], base: Choice, growing: Collection[Node]
) -> dict[Node, list[Choice]]:
    floating = _exact_nodes(graph) | downstream(graph, growing)
    result: dict[Node, list[Choice]] = {}
    for node in reversed(list(nodes.calls(graph))):
        floats = [each for each in (node, *node.all_input_nodes) if nodes.is_float(each)]
        peak = max((calibrated_peak(each, ranges) for each in floats), default=0.0)
        grids = [] if base == HALF else [base, Choice(base.weights, 16)]
        if not floats:
            ladder = [base]
        elif not peak < _BEYOND_GRIDS or node.meta.get("needs_float"):
            ladder = [HALF]
        elif base == HALF or node in floating:
            ladder = [HALF, _WIDEST_GRID] if peak < _BEYOND_HALF else [_WIDEST_GRID, HALF]
        elif node.target in ops.RANKINGS:  # 8 bits would make ties of most close calls
            ladder = [_WIDEST_GRID, HALF]
        else:
            ladder = [*grids, _WIDEST_GRID, HALF]
        if node.target in ops.MOVES_DATA and floats:
            ladder = _serving(ladder, [result[u][0] for u in node.users if u in result])
        result[node] = _distinct(ladder, weighted=node.target in ops.WEIGHTED)
    return result


def calibrated_peak(node: Node, ranges: Mapping[str, Range]) -> float:
    known = ranges.get(node.name) or ranges.get(source(node).name)
    return known.peak if known else 0.0


def _serving(ladder: list[Choice], readers: list[Choice]) -> list[Choice]:
    """A move that brings values onto the HTP must be as fine as whatever reads them."""
    finest = max((_ORDER.index(choice.activations) for choice in readers), default=0)
    return sorted(ladder, key=lambda choice: _ORDER.index(choice.activations) < finest)


def _distinct(ladder: list[Choice], weighted: bool) -> list[Choice]:
    keys = [choice if weighted else choice.activations for choice in ladder]
    return [choice for at, choice in enumerate(ladder) if keys[at] not in keys[:at]]


def _exact_nodes(graph: Graph) -> set[Node]:
    """Steps, and the plain arithmetic by which inputs reach them.

    No grid holds 3.0 exactly, so on one `x == 3` and `floor(x)` go wrong for whole numbers.
    """
    plain = set(nodes.inputs(graph))
    for node in nodes.calls(graph):
        simple = node.target in ops.ELEMENTWISE | ops.MOVES_DATA | {aten.cat.default}
        operands = [x for x in node.all_input_nodes if nodes.is_float(x)]
        if simple and all(x in plain or nodes.is_constant(x) for x in operands):
            plain.add(node)
    exact: set[Node] = set()
    for node in reversed(list(nodes.calls(graph))):
        feeds_a_step = node in plain and any(user in exact for user in node.users)
        if _is_step(node) or (feeds_a_step and nodes.is_float(node)):
            exact.add(node)
    return exact


def _is_step(node: Node) -> bool:
    truncates = node.target is aten._to_copy.default and not nodes.is_float(node)
    return truncates or node.target in ops.COMPARISONS | ops.ROUNDINGS


def downstream(graph: Graph, starts: Collection[Node]) -> set[Node]:
    reached = set(starts)
    for node in nodes.calls(graph):
        if not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
    return reached
