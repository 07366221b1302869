"""Lets a model overwrite a block's input after the block has run, as in `x += block(x)`.

Compiled code may save an input for its backward pass where eager mode saves something computed from
it, and autograd then refuses. So the code is given copies until its first backward pass, by when it
is known which inputs were overwritten. Only those are copied from then on.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from graphpool.frontends.torch import allowed
from graphpool.frontends.torch.private import dynamo, ops
from graphpool.frontends.torch.reading import tensors_of


def with_copies(positions: list[int], compiled: Callable[..., Any]) -> Callable[..., Any]:
    copied, overwritten = positions, set[int]()
    if not copied:
        return compiled

    def copy_of(tensor: torch.Tensor, position: int) -> torch.Tensor:
        copy, has_changed = tensor.clone(), dynamo.watch_for_writes(tensor)

        def on_backward(_gradient: torch.Tensor) -> None:
            nonlocal copied
            if has_changed():
                overwritten.add(position)
            copied = sorted(overwritten)

        if copy.stride() != tensor.stride():
            return tensor
        copy.register_hook(on_backward)
        return copy

    def call(*args: Any) -> Any:
        # A selective checkpoint must see the same ops when it computes the block again.
        if not copied or dynamo.has_dispatch_mode():
            return compiled(*args)
        inputs = list(args)
        for position in copied:
            if not args[position].is_leaf:  # Autograd lets nothing overwrite a leaf.
                inputs[position] = copy_of(args[position], position)
        return compiled(*inputs)

    return call


def copyable_inputs(graph: GraphModule) -> list[int]:
    """The positions of those with gradients that the graph neither writes nor returns."""
    modules = (module for module in graph.modules() if isinstance(module, GraphModule))
    nodes = [node for module in modules for node in module.graph.nodes]
    calls = (node for node in nodes if node.op.startswith("call_") and node.all_input_nodes)
    tensors = [tensor for node in nodes for tensor in tensors_of(dynamo.example(node))]
    if not (
        torch.is_grad_enabled()
        and all(allowed.name_of(node.target) or _is_custom_op(node.target) for node in calls)
        and all(dynamo.is_plain(tensor) and tensor.layout == torch.strided for tensor in tensors)
    ):
        return []
    results = tensors_of(list(map(dynamo.example, graph.graph.output_node().all_input_nodes)))
    shared = set(map(dynamo.storage_of, [*results, *filter(dynamo.was_written, tensors)]))
    inputs = map(dynamo.example, graph.graph.find_nodes(op="placeholder"))
    return [
        position
        for position, tensor in enumerate(inputs)
        if isinstance(tensor, torch.Tensor)
        and tensor.requires_grad
        and dynamo.storage_of(tensor) not in shared
    ]


def _is_custom_op(target: object) -> bool:
    return not (ops.operator_name(target) or "aten.").startswith("aten.")
