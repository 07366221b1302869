"""The conversions between the layout that a user gave a variable and the stored one."""

from dataclasses import replace

from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.memory.output_sizes import with_size
from graphpool.graphcore.memory.static import manager_name
from graphpool.graphcore.passes.ge.variable_formats import TRANS_ROAD, is_road
from graphpool.proto.variables import TransStep
from graphpool.scheduler.requests import var_desc


def take_roads(root: Graph) -> dict[str, tuple[TransStep, ...]]:
    """Take off each variable the trans road that a pass left there. It belongs to the session."""
    roads: dict[str, tuple[TransStep, ...]] = {}
    for node in root.all_nodes():
        if node.desc.traits.variable and (road := node.attrs.get(TRANS_ROAD)) and is_road(road):
            steps = [
                TransStep(op_type, var_desc(with_size(source)), var_desc(with_size(target)))
                for op_type, source, target in road
            ]
            roads.setdefault(manager_name(node), tuple(steps))
            node.desc = replace(node.desc, attrs=node.attrs.without(TRANS_ROAD))
    return roads
