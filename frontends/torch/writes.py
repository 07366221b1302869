"""Which op may write to which memory.

A fake tensor's version says whether the graph writes to it, but not where. Each op that is wrongly
suspected bars the cuts before it, and a mask that was filled in place is used by every layer.
"""

import inspect
from collections.abc import Iterable

import torch
from torch.fx import GraphModule, Node, map_arg

from graphpool.frontends.torch import allowed
from graphpool.frontends.torch.private import dynamo, ops
from graphpool.frontends.torch.reading import Trace, storages, subgraph_of, tensors_of

_UPDATE_STATISTICS = ("batch_norm", "instance_norm", "moving_avg_obs")
"""They write to their running statistics, and say so neither in a schema nor in a version count."""
_IN_PLACE_OPERATORS = (
    *("iadd", "iand", "ifloordiv", "ilshift", "imod", "imul", "ior", "ipow", "irshift", "isub"),
    *("itruediv", "ixor", "setitem"),
)


def last_writes(trace: Trace) -> dict[int, int]:
    """For each storage that is written to, the last op that may do it."""
    return {
        storage: at
        for at, op in enumerate(trace.ops)
        if op not in trace.out_of_place
        for storage in written_storages(op, trace.operands[op])
    }


def written_storages(op: Node, operands: Iterable[Node]) -> set[int]:
    """Of the operands' storages, those that the op may write to."""
    name = allowed.describe(op.target)
    has_statistics = any(part in name for part in _UPDATE_STATISTICS)
    unversioned = declared_writes(op).union(*map(_written_within, _subgraphs(op)))
    return {
        dynamo.storage_of(tensor)
        for position, operand in enumerate(operands)
        for tensor in tensors_of(dynamo.example(operand))
        if (dynamo.was_written(tensor) and _may_write(op, operand, tensor))
        or (has_statistics and position and not tensor.requires_grad)
        or (unversioned and dynamo.storage_of(tensor) in unversioned)
    }


def declared_writes(op: Node) -> set[int]:
    """The storages that the op's schema says it writes to. Their versions may not show it."""
    if op.op != "call_function" or not (written := ops.written_parameters(op.target)):
        return set()
    arguments = dict(enumerate(op.args)) | op.kwargs
    mutable = [arguments[key] for key in written if key in arguments]
    tensors = tensors_of(map_arg(mutable, dynamo.example))
    return {dynamo.storage_of(tensor) for tensor in tensors if dynamo.is_dense(tensor)}


def _may_write(op: Node, operand: Node, tensor: torch.Tensor) -> bool:
    target, name = op.target, allowed.describe(op.target)
    if "out" in op.kwargs or not (allowed.name_of(target) or ops.operator_name(target)):
        return True  # A Python function that Dynamo kept whole may do anything.
    if subgraphs := _subgraphs(op):
        return any(map(_writes_to_an_input, subgraphs))
    results = storages(op)
    if name in _IN_PLACE_OPERATORS or (op.op == "call_method" and name.endswith("_")):
        return operand is op.args[0]
    if name.endswith(("embedding", "embedding_bag")):
        return bool(tensor.is_floating_point())  # `max_norm` scales the table's rows in place.
    if inspect.isfunction(target) and {"inplace", "out"} & {*inspect.signature(target).parameters}:
        return dynamo.storage_of(tensor) in results
    return name.strip("_") != name or not results or ops.may_write(target)


def _subgraphs(op: Node) -> list[GraphModule]:
    return list(filter(None, map(subgraph_of, op.all_input_nodes)))


def _written_within(subgraph: GraphModule) -> set[int]:
    calls = (node for node in subgraph.graph.nodes if node.op.startswith("call_"))
    return {storage for op in calls for storage in written_storages(op, op.all_input_nodes)}


def _writes_to_an_input(subgraph: GraphModule) -> bool:
    inputs = [dynamo.example(node) for node in subgraph.graph.find_nodes(op="placeholder")]
    return not _written_within(subgraph).isdisjoint(map(dynamo.storage_of, tensors_of(inputs)))
