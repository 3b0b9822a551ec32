"""A graph as JSON, so that a bundle does not depend on the code that built it."""

from typing import Any

import torch
from torch.fx import Graph, Node

from qnn_export.errors import ExportError
from qnn_export.graph import nodes
from qnn_export.graph.rewrite import fake


def to_json(graph: Graph) -> list[dict[str, Any]]:
    rows = []
    for node in graph.nodes:
        row = {"name": node.name, "op": node.op, "target": str(node.target)}
        row["args"] = _write(node.args)
        row["kwargs"] = {key: _write(value) for key, value in node.kwargs.items()}
        if node.op != "output":
            row["shape"], row["dtype"] = _write(nodes.shape(node)), _write(nodes.dtype(node))
        rows.append(row)
    return rows


def from_json(rows: list[dict[str, Any]]) -> Graph:
    graph = Graph()
    made: dict[str, Node] = {}
    for row in rows:
        target = _operator(row["target"]) if row["op"] == "call_function" else row["target"]
        args = tuple(_read(row["args"], made))
        kwargs = {key: _read(value, made) for key, value in row["kwargs"].items()}
        node = made[row["name"]] = graph.create_node(row["op"], target, args, kwargs)
        node.name = row["name"]
        if "shape" in row:
            node.meta["val"] = fake(row["shape"], _read(row["dtype"], made))
    return graph


def _operator(name: str) -> Any:
    from qnn_export.htp.builders import BUILDERS

    # A bundle may come from anyone, so it can name only operators that run on the HTP.
    known = {str(target): target for target in BUILDERS}
    if name not in known:
        raise ExportError(f"The bundle uses the operator {name}, which this release lacks.")
    return known[name]


def _write(value: Any) -> Any:
    if isinstance(value, Node):
        return {"node": value.name}
    if isinstance(value, torch.dtype):
        return {"dtype": str(value).removeprefix("torch.")}
    return [_write(item) for item in value] if isinstance(value, list | tuple) else value


def _read(value: Any, made: dict[str, Node]) -> Any:
    if isinstance(value, dict):
        return made[value["node"]] if "node" in value else getattr(torch, value["dtype"])
    return [_read(item, made) for item in value] if isinstance(value, list) else value
