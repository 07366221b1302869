"""Whether columns describe a model at all. What passes can be unflattened; `verify` asks more."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain

from graphpool.graphcore.errors import GraphError
from graphpool.graphcore.ir.flat import NONE, FlatGraph, FlatModel
from graphpool.graphcore.ir.node import EVENT_LIMIT
from graphpool.graphcore.limits import MAX_NESTING, nested_too_deeply, require_nodes


def check_structure(model: FlatModel) -> None:
    """Raise `GraphError` unless lengths agree, indices are in range and subgraphs form a tree."""
    if not model.graphs:
        raise GraphError("a model needs a root graph")
    require_nodes(sum(len(graph.descs) for graph in model.graphs), "the model has")
    for graph in model.graphs:
        _check_columns(graph)
        _check_operands(graph)
        _check_node_tables(graph)
        _check_orders(graph, "value", graph.consumer_orders, graph.operands)
        _check_orders(graph, "node", graph.successor_orders, graph.controls.values())
    _check_tree(model)


def _check_columns(graph: FlatGraph) -> None:
    nodes, values = len(graph.descs), sum([len(desc.outputs) for desc in graph.descs])
    for label, column, expected in (
        ("node names", graph.names, nodes),
        ("origins", graph.origins, nodes),
        ("operand lists", graph.operands, nodes),
        ("value names", graph.value_names, values),
    ):
        if len(column) != expected:
            raise GraphError(f"graph {graph.name!r} has {len(column)} {label}, not {expected}")
    if not _distinct_within(graph.inputs, nodes):
        raise GraphError(f"graph {graph.name!r}: its inputs are not distinct nodes of its own")
    if not _within(graph.outputs, values):
        raise GraphError(f"graph {graph.name!r}: its outputs are not values of its own")


def _check_operands(graph: FlatGraph) -> None:
    values = len(graph.value_names)
    counts_agree = list(map(len, graph.operands)) == [len(desc.inputs) for desc in graph.descs]
    if counts_agree and _within(list(chain.from_iterable(graph.operands)), values, NONE):
        return
    for node, (desc, operands) in enumerate(zip(graph.descs, graph.operands, strict=True)):
        if len(operands) != len(desc.inputs):
            raise GraphError(
                f"{graph.describe(node)}: {len(operands)} operands for {len(desc.inputs)} inputs"
            )
        for index, value in enumerate(operands):
            if not NONE <= value < values:
                raise GraphError(
                    f"{graph.describe(node)}: input {index} reads value {value}, "
                    "which no node produces"
                )


def _check_node_tables(graph: FlatGraph) -> None:
    nodes = len(graph.descs)
    if not _within([*graph.controls, *graph.subgraphs, *graph.marks], nodes):
        raise GraphError(f"graph {graph.name!r} has edges, subgraphs or marks on a missing node")
    for node, predecessors in graph.controls.items():
        if not _distinct_within(predecessors, nodes):
            raise GraphError(f"{graph.describe(node)}: a control input is missing or repeated")
    for node, slots in graph.subgraphs.items():
        if len(slots) != (count := len(graph.descs[node].slots)):
            raise GraphError(f"{graph.describe(node)}: {len(slots)} subgraphs for {count} slots")
    for node, marks in graph.marks.items():
        if not _within(marks.send_events + marks.recv_events, EVENT_LIMIT):
            raise GraphError(
                f"{graph.describe(node)}: an event id is not an unsigned 32-bit number"
            )


def _check_orders(
    graph: FlatGraph,
    label: str,
    orders: dict[int, tuple[int, ...]],
    sources: Iterable[tuple[int, ...]],
) -> None:
    if not orders:
        return
    edges = Counter(chain.from_iterable(sources))
    del edges[NONE]
    for source, order in orders.items():
        if not order or sorted(order) != list(range(edges[source])):
            raise GraphError(
                f"graph {graph.name!r}: the link order of {label} {source} is not "
                f"a permutation of its {edges[source]} edges"
            )


def _check_tree(model: FlatModel) -> None:
    depths = {0: 0}
    pending = [0]
    names = set()
    for number in pending:
        graph = model.graphs[number]
        for node, slots in graph.subgraphs.items():
            for inner in slots:
                if inner == NONE:
                    continue
                if inner in depths or not 0 <= inner < len(model.graphs):
                    problem = f"subgraph {inner} is missing or is mounted elsewhere too"
                elif depths[number] == MAX_NESTING:
                    problem = nested_too_deeply("subgraphs")
                elif not (name := model.graphs[inner].name):
                    problem = "a subgraph needs a name"
                elif name in names:
                    problem = f"the model already has a subgraph named {name!r}"
                else:
                    names.add(name)
                    depths[inner] = depths[number] + 1
                    pending.append(inner)
                    continue
                raise GraphError(f"{graph.describe(node)}: {problem}")
    for number, graph in enumerate(model.graphs):
        if number not in depths:
            raise GraphError(f"graph {graph.name!r} is not mounted under {model.root.name!r}")


def _within(numbers: Collection[int], limit: int, lowest: int = 0) -> bool:
    return not numbers or (min(numbers) >= lowest and max(numbers) < limit)


def _distinct_within(numbers: Collection[int], limit: int) -> bool:
    return _within(numbers, limit) and len(set(numbers)) == len(numbers)
