"""Editing the bodies of ONNX control flow, and the values that they capture."""

from collections.abc import Sequence
from dataclasses import replace

from graphpool.graphcore.ir.anchors import OutAnchor
from graphpool.graphcore.ir.descs import untyped_inputs
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.ir.standard import CAPTURES, PARENT_INDEX, capture_op
from graphpool.graphcore.passes.rewriter import Rewriter


def results_of(body: Graph) -> list[OutAnchor]:
    sink = body.net_output
    return [] if sink is None else sink.in_data_peers()


def set_inputs(parent: Node, own: Sequence[OutAnchor | None], rewriter: Rewriter) -> None:
    """Give a node these inputs, followed once by each value that its bodies still read."""
    places: dict[OutAnchor | None, int] = {}
    for body in filter(None, parent.subgraphs):
        stand_ins: dict[OutAnchor | None, OutAnchor] = {}
        for node in [node for node in body if PARENT_INDEX in node.attrs]:
            captured, value = parent.operand(node.attrs[PARENT_INDEX]), node.outputs[0]
            if value.peers and captured not in stand_ins:
                stand_ins[captured] = value
                node.desc = capture_op(places.setdefault(captured, len(own) + len(places)))
                continue
            if value.peers:
                rewriter.replace(value, stand_ins[captured])
            body.remove(node)
    before = parent.in_data_nodes()
    operands = [*own, *places]
    parent.shrink_inputs(0)
    parent.grow_inputs(len(operands))
    for anchor, operand in zip(parent.inputs, operands, strict=True):
        anchor.set_peer(operand)
    attrs = parent.attrs | {CAPTURES: len(places)}
    parent.desc = replace(parent.desc, attrs=attrs, inputs=untyped_inputs(len(operands)))
    rewriter.changed(parent)
    rewriter.revisit(before)
    for node in before:
        rewriter.erase_if_unused(node)


def inline(parent: Node, body: Graph, rewriter: Rewriter) -> None:
    """Replace a node with one of its bodies, which must take no parameters."""
    sink = body.net_output
    assert sink is not None
    captures = [node for node in body if PARENT_INDEX in node.attrs]
    nodes = body.nodes()
    parent.graph.move(nodes, before=parent)
    rewriter.revisit(nodes)
    for node in captures:
        captured = parent.operand(node.attrs[PARENT_INDEX])
        assert captured is not None
        node.outputs[0].replace_uses(captured)
        parent.graph.remove(node)
    for output, result in zip(parent.outputs, sink.in_data_peers(), strict=True):
        rewriter.revisit(consumer.node for consumer in output.peers)
        output.replace_uses(result)
    rewriter.erase(sink)
    rewriter.erase(parent)
