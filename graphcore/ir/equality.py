"""Two equalities: GE's, which ignores attributes and node order, and a strict one."""

from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter
from typing import Any

from graphpool.graphcore.ir.attrs import Attrs
from graphpool.graphcore.ir.descs import OpDesc, Port, TensorDesc
from graphpool.graphcore.ir.flat import NO_MARKS, FlatGraph
from graphpool.graphcore.ir.flatten import flatten
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node

_op_fields = attrgetter(
    "type",
    "domain",
    "version",
    "declared_inputs",
    "declared_outputs",
    "engine",
    "kernel_library",
    "stream_id",
    "input_offsets",
    "output_offsets",
    "workspace_offsets",
    "workspace_sizes",
    "is_input_const",
)
_tensor_fields = attrgetter(
    "shape", "format", "dtype", "origin_shape", "origin_format", "origin_dtype", "size"
)


def descs_equal(left: OpDesc, right: OpDesc) -> bool:
    """GE's equality of ops. It leaves out attributes and subgraph slots."""
    return left is right or _desc_key(left) == _desc_key(right)


def nodes_equal(left: Node, right: Node) -> bool:
    """GE's equality of nodes: name, desc, events, and the names of each anchor's peers in order."""
    return descs_equal(left.desc, right.desc) and _node_key(left) == _node_key(right)


def graphs_equal(left: Graph, right: Graph) -> bool:
    """GE's equality of graphs. Nodes are paired by name; those that share one, in stored order."""
    lefts, rights = left.with_subgraphs(), right.with_subgraphs()
    return len(lefts) == len(rights) and all(map(_direct_nodes_equal, lefts, rights))


def strictly_equal(left: Graph, right: Graph) -> bool:
    """Whether all that is stored agrees, order included, except where each node came from."""
    return first_difference(left, right) is None


def first_difference(left: Graph, right: Graph) -> str | None:
    """Where two graphs first fail to be strictly equal; None if they are."""
    lefts, rights = flatten(left).graphs, flatten(right).graphs
    for left_flat, right_flat in zip(lefts, rights, strict=False):
        for where, label, one, other in _aspects(left_flat, right_flat):
            if one != other:
                place = f"graph {left_flat.name!r}" if where is None else left_flat.describe(where)
                return f"{place}: {_contrast(label, one, other)}"
    return None


def _desc_key(desc: OpDesc) -> object:
    return _op_fields(desc), _ports_key(desc.inputs), _ports_key(desc.outputs)


def _ports_key(ports: tuple[Port, ...]) -> object:
    return [(port.name, port.optional, _tensor_fields(port.desc)) for port in ports]


def _node_key(node: Node) -> object:
    inputs = [[peer.node.name for peer in anchor.peers] for anchor in node.in_anchors()]
    outputs = [[peer.node.name for peer in anchor.peers] for anchor in node.out_anchors()]
    return node.name, node.send_events, node.recv_events, inputs, outputs


def _graph_key(graph: Graph) -> object:
    outputs = [(value.node.name, value.index) for value in graph.outputs]
    return graph.name, len(graph), [node.name for node in graph.inputs], outputs


def _direct_nodes_equal(left: Graph, right: Graph) -> bool:
    lefts, rights = (sorted(graph, key=attrgetter("name")) for graph in (left, right))
    return _graph_key(left) == _graph_key(right) and all(map(nodes_equal, lefts, rights))


def _aspects(left: FlatGraph, right: FlatGraph) -> Iterator[tuple[int | None, str, Any, Any]]:
    """(node, label, left, right) for each thing to compare. Each may assume the earlier agree."""
    yield None, "name", left.name, right.name
    yield None, "attrs", left.attrs, right.attrs
    for node in range(min(len(left.descs), len(right.descs))):
        yield node, "desc", left.descs[node], right.descs[node]
        yield node, "name", left.names[node], right.names[node]
        yield node, "operands", left.operands[node], right.operands[node]
    yield None, "node count", len(left.descs), len(right.descs)
    for label, ones, others, default in (
        ("control inputs", left.controls, right.controls, ()),
        ("order of control successors", left.successor_orders, right.successor_orders, "stored"),
        ("subgraphs", left.subgraphs, right.subgraphs, ()),
        ("marks", left.marks, right.marks, NO_MARKS),
    ):
        for node in sorted({*ones, *others}):
            yield node, label, ones.get(node, default), others.get(node, default)
    for value, node in enumerate(left.producers()):
        yield node, "output name", left.value_names[value], right.value_names[value]
        one, other = (graph.consumer_orders.get(value, "stored") for graph in (left, right))
        yield node, "order of consumers", one, other
    yield None, "declared inputs", left.inputs, right.inputs
    yield None, "declared outputs", left.outputs, right.outputs


def _contrast(label: str, left: Any, right: Any) -> str:
    """Name the innermost part of two unequal values that differs."""
    while type(left) is type(right):
        ones, others = _parts(left), _parts(right)
        if not ones or ones.keys() != others.keys():
            break
        part = next((part for part in ones if ones[part] != others[part]), None)
        if part is None:  # They differ in type or bits alone, such as 1 and True.
            break
        label, left, right = label + part, ones[part], others[part]
    return f"{label} is {left!r} in one and {right!r} in the other"


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, OpDesc | TensorDesc):
        return {f".{field.name}": getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Attrs):
        return {f"[{name!r}]": value[name] for name in value}
    if isinstance(value, Port):
        return {f".{name}": item for name, item in value._asdict().items()}
    if isinstance(value, tuple) and value and isinstance(value[0], Port):
        return {f"[{index}]": port for index, port in enumerate(value)}
    return {}
