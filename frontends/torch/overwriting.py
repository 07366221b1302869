"""Lets a model overwrite a block's input after the block has run, as in `x += block(x)`.

Compiled code may save an input for its backward pass where eager mode saves something computed from
it. Autograd would then refuse or, under a checkpoint, give wrong gradients. So the code is given a
copy of such an input. What eager mode saves too needs none, since no model may overwrite that.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

import torch
from torch.fx import GraphModule, Node

from graphpool.frontends.torch import allowed
from graphpool.frontends.torch.linking import copy_into
from graphpool.frontends.torch.private import autograd, dynamo, ops, symbols
from graphpool.frontends.torch.reading import nodes_within, storages, tensors_of
from graphpool.frontends.torch.writes import written_storages

_LARGEST_BUFFER = 1 << 16
"""In elements. A larger one is taken for a frozen weight."""

_copies: WeakKeyDictionary[torch.UntypedStorage, WeakValueDictionary[object, torch.UntypedStorage]]
_copies = WeakKeyDictionary()
"""Those that a backward pass still needs, by the original's storage, view and version."""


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
                inputs[at] = _Copy.apply(args[at])
        copies = {at: ref(inputs[at].untyped_storage()) for at in positions}
        results = compiled(*inputs)
        del inputs
        if not autograd.has_saved_tensor_hooks():  # A checkpoint's hook drops what is saved.
            positions = [at for at, copy in copies.items() if copy() is not None]
        return results

    return call if positions else compiled


class _Copy(torch.autograd.Function):  # type: ignore[misc]
    """Copies of an unchanged tensor share memory, since every layer may save the same mask."""

    @staticmethod
    def forward(_context: Any, tensor: torch.Tensor) -> torch.Tensor:
        view = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
        key = view, autograd.version_of(tensor)
        earlier = _copies.setdefault(tensor.untyped_storage(), WeakValueDictionary())
        if (storage := earlier.get(key)) is None:
            copy = tensor.new_empty_strided(tensor.shape, tensor.stride())
            earlier[key] = copy.untyped_storage()
        else:
            copy = tensor.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())
        # Even a shared one is filled again: a write through `.data` leaves the version as it is.
        return copy_into(copy, tensor)

    @staticmethod
    def backward(_context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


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
        left_alone.update(map(dynamo.storage_of, _needed_as_they_are(op)))
    return [
        position
        for position, node in enumerate(graph.graph.find_nodes(op="placeholder"))
        if _may_be_overwritten(node) and left_alone.isdisjoint(storages(node))
    ]


def _may_be_overwritten(node: Node) -> bool:
    tensor = dynamo.example(node)
    if not isinstance(tensor, torch.Tensor) or isinstance(tensor, torch.nn.Parameter):
        return False
    is_weight = dynamo.is_module_state(node) and symbols.hint(tensor.numel()) > _LARGEST_BUFFER
    return not (is_weight or tensor.is_conj() or tensor.is_neg())


def _needed_as_they_are(op: Node) -> list[torch.Tensor]:
    """The operands of an op that does more than the trace shows."""
    operands = list(tensors_of(list(map(dynamo.example, op.all_input_nodes))))
    is_custom = not (ops.operator_name(op.target) or "aten.").startswith("aten.")
    if is_custom or op.target is ops.WITH_SUBGRAPHS["autograd_function"]:
        # Its backward pass may read or update state, such as a loss scale, that it keeps hold of.
        return [tensor for tensor in operands if not tensor.requires_grad]
    if op.target is ops.WITH_SUBGRAPHS["checkpoint"]:  # Eager mode saves them all.
        return operands
    # An unknown op may write to one, or depend on where in its storage it lies.
    return [] if allowed.name_of(op.target) else operands
