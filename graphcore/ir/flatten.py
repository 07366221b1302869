"""Converting between the object form of a model and its columnar form."""

from collections.abc import Sequence
from typing import Any

from graphpool.graphcore.ir.anchors import Source
from graphpool.graphcore.ir.flat import NO_MARKS, NONE, FlatGraph, FlatModel, Marks
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node


def flatten(root: Graph) -> FlatModel:
    """The columnar form of a graph and of those nested in it."""
    graphs = root.with_subgraphs()
    graph_numbers = {graph: number for number, graph in enumerate(graphs)}
    return FlatModel([_flatten_graph(graph, graph_numbers) for graph in graphs])


def _flatten_graph(graph: Graph, graph_numbers: dict[Graph, int]) -> FlatGraph:
    nodes = graph.nodes()
    values = [value for node in nodes for value in node.outputs]
    node_numbers = {node: number for number, node in enumerate(nodes)}
    value_numbers = {value: number for number, value in enumerate([None, *values], NONE)}
    flat = FlatGraph(
        graph.name,
        graph.attrs,
        descs=[node.desc for node in nodes],
        names=[node.name for node in nodes],
        origins=[node.origin for node in nodes],
        operands=[tuple([value_numbers[anchor.peer] for anchor in node.inputs]) for node in nodes],
        value_names=[value.name for value in values],
        inputs=tuple(node_numbers[node] for node in graph.inputs),
        outputs=tuple(value_numbers[value] for value in graph.outputs),
    )
    for number, value in enumerate(values):
        if len(value.peers) > 1:
            places = [(node_numbers[peer.node], peer.index) for peer in value.peers]
            if order := _link_order(places):
                flat.consumer_orders[number] = order
    for number, node in enumerate(nodes):
        marks = node.id, node.is_host, node.pinned, node.send_events, node.recv_events
        if marks != NO_MARKS:
            flat.marks[number] = Marks(*marks)
        if node.subgraphs:
            flat.subgraphs[number] = tuple(
                NONE if subgraph is None else graph_numbers[subgraph] for subgraph in node.subgraphs
            )
        if node.has_control_edges:
            if predecessors := node.in_control_nodes():
                flat.controls[number] = tuple(node_numbers[other] for other in predecessors)
            places = [(node_numbers[other], 0) for other in node.out_control_nodes()]
            if order := _link_order(places):
                flat.successor_orders[number] = order
    return flat


def _link_order(places: list[tuple[int, int]]) -> tuple[int, ...]:
    """Each place's rank among the sorted places; empty if they are sorted already."""
    ordered = sorted(places)
    if ordered == places:
        return ()
    ranks = {place: rank for rank, place in enumerate(ordered)}
    return tuple(ranks[place] for place in places)


def unflatten(model: FlatModel) -> Graph:
    """The object form of a well-formed columnar model."""
    graphs = [Graph(flat.name, flat.attrs) for flat in model.graphs]
    nodes = [_fill_graph(graph, flat) for graph, flat in zip(graphs, model.graphs, strict=True)]
    mount_all(model, graphs, nodes)
    return graphs[0]


def mount_all(
    model: FlatModel,
    graphs: Sequence[Graph],
    nodes: Sequence[Sequence[Node]] | Sequence[dict[int, Node]],
) -> None:
    """Mount `graphs` as `model` has them. `nodes` finds a parent by graph and node number."""
    # Outermost first, so that no registry is ever handed up from one level to the next.
    pending = [0]
    for number in pending:
        for parent, slots in model.graphs[number].subgraphs.items():
            for slot, inner in enumerate(slots):
                if inner != NONE:
                    graphs[number].mount(nodes[number][parent], slot, graphs[inner])
                    pending.append(inner)
    graphs[0].reorder_subgraphs(graphs[1:])


def _fill_graph(graph: Graph, flat: FlatGraph) -> list[Node]:
    nodes = [Node(graph, desc, name) for desc, name in zip(flat.descs, flat.names, strict=True)]
    # Columns that are well formed need none of the checks of `Graph.add` and `set_peer`.
    for node in nodes:
        graph._attach(node, None)
    values = [value for node in nodes for value in node.outputs]
    for value, name in zip(values, flat.value_names, strict=True):
        value.name = name
    for node, origin, operands in zip(nodes, flat.origins, flat.operands, strict=True):
        node.origin = origin
        for anchor, operand in zip(node.inputs, operands, strict=True):
            if operand != NONE:
                value = anchor.peer = values[operand]
                value.peers[anchor] = None
    for number, predecessors in sorted(flat.controls.items()):
        for predecessor in predecessors:
            nodes[number].add_control_input(nodes[predecessor])
    for number, marks in flat.marks.items():
        apply_marks(nodes[number], marks)
    for number, order in flat.consumer_orders.items():
        reorder_peers(values[number], order)
    for number, order in flat.successor_orders.items():
        reorder_peers(nodes[number].out_control, order)
    graph.inputs = dict.fromkeys(nodes[number] for number in flat.inputs)
    graph.outputs = [values[number] for number in flat.outputs]
    return nodes


def apply_marks(node: Node, marks: Marks) -> None:
    node.id, node.is_host, node.pinned, node.send_events, node.recv_events = marks


def reorder_peers(source: Source, order: tuple[int, ...]) -> None:
    """Give an anchor its link order, as positions among the peers that it has now."""
    stored: list[Any] = list(source.peers)
    source.peers = dict.fromkeys(stored[rank] for rank in order)
