"""Decide, node by node, what runs on the HTP, by asking the real backend."""

import operator
from collections.abc import Collection, Sequence

from torch.fx import Graph, Node

from qnn_export.errors import BackendError
from qnn_export.graph import nodes
from qnn_export.htp.builders import BUILDERS
from qnn_export.htp.lowering import Lowering, Unsupported
from qnn_export.htp.netlist import Netlist
from qnn_export.htp.socs import Soc, backend_options
from qnn_export.htp.worker import Worker
from qnn_export.quantizer.simulation import Quantized


def refusals(graph: Graph, quantized: Quantized, soc: Soc, compiler: Worker) -> dict[Node, str]:
    """The reason for each node that cannot run on the HTP."""
    reasons = {node: refusal(node, quantized, soc, compiler) for node in nodes.calls(graph)}
    return {node: reason for node, reason in reasons.items() if reason}


def refusal(node: Node, quantized: Quantized, soc: Soc, compiler: Worker) -> str | None:
    """Why the node cannot run on the HTP with these encodings. None if it can."""
    if node.target not in BUILDERS:
        return "the HTP has no such operator"
    try:
        netlist = _alone(node, quantized)
        if not netlist or compiler.call("accepts", backend_options(soc), netlist):
            return None
    except (Unsupported, BackendError) as error:
        return str(error)
    complaint = " ".join(compiler.complaint.replace("[4294967295]", "an argument").split())
    return f"the {soc.name} backend rejects it" + (f": {complaint}" if complaint else "")


def partition(calls: Sequence[Node], on_cpu: Collection[Node]) -> list[list[Node]]:
    """Stages that alternate between the CPU and the HTP, the CPU first. Any may be empty.

    Each node joins the earliest stage that can feed it, which makes the stages fewest.
    """
    stage_of: dict[Node, int] = {}
    for node in calls:
        ready = max((stage_of.get(operand, 0) for operand in node.all_input_nodes), default=0)
        delegated = node not in on_cpu and node.target is not operator.getitem
        stage_of[node] = ready + (ready % 2 != delegated)
    stages: list[list[Node]] = [[] for _ in range(max(stage_of.values(), default=0) + 1)]
    for node, stage in stage_of.items():
        stages[stage].append(node)
    return stages


def _alone(node: Node, quantized: Quantized) -> Netlist:
    lower = Lowering()
    lower.quantized = quantized
    for operand in node.all_input_nodes:
        if not nodes.is_constant(operand):
            held = quantized.encodings.results.get(operand.name)
            lower.tensors[operand] = lower.add_input(
                nodes.shape(operand), nodes.dtype(operand), held
            )
    lower.add_node(node, BUILDERS[node.target])
    return lower.netlist
