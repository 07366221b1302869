"""Putting the nodes of a columnar graph in an order in which they can run."""

from graphpool.graphcore.ir.flat import NONE, FlatGraph
from graphpool.graphcore.ir.traversal import predecessors_first


def in_topological_order(graph: FlatGraph) -> FlatGraph:
    """The graph itself if it is in order; else a copy with each late producer moved up.

    A cycle must be closed by a back edge. Consumers end up linked in the new stored order.
    """
    first_values = graph.first_values()
    pairs = zip(graph.operands, first_values, strict=False)
    if not graph.controls and all(not operands or max(operands) < own for operands, own in pairs):
        return graph

    order = producers_first(graph)
    nodes = {old: new for new, old in enumerate(order)}
    old_values = [value for old in order for value in range(*first_values[old : old + 2])]
    values = {old: new for new, old in enumerate([NONE, *old_values], NONE)}
    return FlatGraph(
        graph.name,
        graph.attrs,
        descs=[graph.descs[old] for old in order],
        names=[graph.names[old] for old in order],
        origins=[graph.origins[old] for old in order],
        operands=[tuple([values[value] for value in graph.operands[old]]) for old in order],
        value_names=[graph.value_names[old] for old in old_values],
        controls={
            nodes[old]: tuple(nodes[other] for other in waited_for)
            for old, waited_for in graph.controls.items()
        },
        subgraphs={nodes[old]: slots for old, slots in graph.subgraphs.items()},
        marks={nodes[old]: marks for old, marks in graph.marks.items()},
        inputs=tuple(nodes[old] for old in graph.inputs),
        outputs=tuple(values[old] for old in graph.outputs),
    )


def producers_first(graph: FlatGraph) -> list[int]:
    producers = graph.producers()

    def predecessors(node: int) -> list[int]:
        needed = [producers[value] for value in graph.operands[node] if value != NONE]
        needed = [other for other in needed if not graph.descs[other].traits.back_edge]
        return [*needed, *graph.controls.get(node, ())]

    return predecessors_first(range(len(graph.descs)), predecessors)
