"""Lets a model overwrite a block's input after the block has run, as in `x += block(x)`.

Compiled code may save an input for its backward pass where eager mode saves something computed from
it. Autograd would then refuse or, under a checkpoint, give wrong gradients. So the code is given a
copy of such an input. Most blocks need none: what eager mode saves, no model may overwrite.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from graphpool.frontends.torch import allowed
from graphpool.frontends.torch.cuts import storages
from graphpool.frontends.torch.linking import copy_with_strides
from graphpool.frontends.torch.private import autograd, dynamo, ops
from graphpool.frontends.torch.reading import nodes_within, tensors_of
from graphpool.frontends.torch.writes import written_storages

_LARGEST_COPIED_BUFFER = 1 << 16
"""In elements. A larger one is taken for a frozen weight."""


def with_copies(positions: list[int], compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Of those inputs, one that the code turns out not to save is no longer copied."""

    def call(*args: Any) -> Any:
        nonlocal positions
        if not positions:
            return compiled(*args)
        inputs = list(args)
        # A selective checkpoint must see the same ops when it computes the block again.
        with autograd.hidden_from_dispatch_modes():
            for at in positions:
                inputs[at] = copy_with_strides(args[at], args[at].stride())
        copies = {at: weakref.ref(inputs[at].untyped_storage()) for at in positions}
        results = compiled(*inputs)
        del inputs
        if not autograd.has_saved_tensor_hooks():  # A checkpoint's hook drops what is saved.
            positions = [at for at, copy in copies.items() if copy() is not None]
        return results

    return call if positions else compiled


def inputs_to_copy(graph: GraphModule) -> list[int]:
    """The positions of those that eager mode may leave unsaved, and for which a copy can stand."""
    nodes = list(nodes_within(graph))
    tensors = [tensor for node in nodes for tensor in tensors_of(dynamo.example(node))]
    if not all(map(dynamo.is_dense, tensors)):
        return []
    results = list(tensors_of(list(map(dynamo.example, graph.graph.output_node().all_input_nodes))))
    if not (roots := [result.grad_fn for result in results if result.grad_fn is not None]):
        return []
    # A backward pass may start from any one result.
    left_alone = set.intersection(*map(autograd.saved_storages, roots))
    left_alone.update(map(dynamo.storage_of, results))
    for op in (node for node in nodes if node.op.startswith("call_")):
        left_alone |= written_storages(op, op.all_input_nodes)
        if not _is_known(op.target):
            left_alone.update(*map(storages, op.all_input_nodes))
    return [
        position
        for position, node in enumerate(graph.graph.find_nodes(op="placeholder"))
        if _may_be_overwritten(node) and left_alone.isdisjoint(storages(node))
    ]


def _may_be_overwritten(node: Node) -> bool:
    tensor = dynamo.example(node)
    if not isinstance(tensor, torch.Tensor) or isinstance(tensor, torch.nn.Parameter):
        return False
    is_weight = dynamo.is_module_state(node) and tensor.numel() > _LARGEST_COPIED_BUFFER
    return not (is_weight or tensor.is_conj() or tensor.is_neg())


def _is_known(target: object) -> bool:
    """Any other op may write to an operand unseen, or depend on where in its storage that lies."""
    is_custom = not (ops.operator_name(target) or "aten.").startswith("aten.")
    return is_custom or allowed.name_of(target) is not None
