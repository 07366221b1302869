"""Passing images from one piece to the next in channels-last order.

On a CPU, Inductor runs convolutions in that order, whatever the model uses. With the traced strides
at each cut, every layer would transpose its input and its output, forward and backward.

Each piece is judged alone, so equal layers stay one unit. The linker converts where two differ.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from graphpool.frontends.torch import allowed
from graphpool.frontends.torch.private import dynamo, ops
from graphpool.frontends.torch.reading import Trace, storages

_CONVOLUTIONS = frozenset(["conv2d", "conv_transpose2d"])
_LAYOUT_FREE = _CONVOLUTIONS.union(
    ["batch_norm", "group_norm", "instance_norm", "interpolate", "pad", "cat", "mean", "sum"],
    ["max_pool2d", "avg_pool2d", "adaptive_max_pool2d", "adaptive_avg_pool2d", "dropout2d"],
    ["iadd", "isub", "imul", "itruediv", "truediv", "prelu", "hardswish"],
)
"""With the pointwise ops, those whose meaning does not depend on strides, as a view's does."""


class Layouts:
    def __init__(
        self, trace: Trace, last_uses: Mapping[Node, int], last_writes: Mapping[int, int]
    ) -> None:
        self._trace = trace
        self._copyable = _copyable_images(trace, last_uses, last_writes)

    def images(
        self, nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]
    ) -> frozenset[Node]:
        """The inputs and outputs that the piece with these ops would have in that order."""
        readers = (op for op in nodes if any(map(_is_activation, self._trace.operands[op])))
        is_suitable = (
            any(_name(op) in _CONVOLUTIONS for op in nodes)
            and all(map(self._is_layout_free, readers))
            and self._copyable.issuperset(filter(_is_activation, outputs))
        )
        return frozenset(self._copyable.intersection([*inputs, *outputs]) if is_suitable else ())

    def _is_layout_free(self, op: Node) -> bool:
        name, result = _name(op), dynamo.example(op)
        if not isinstance(result, torch.Tensor) or result.dim() > 4:
            return False
        if name == "dropout":  # A mask is drawn in the order of memory.
            args, _ = self._trace.arguments[op]
            return any(isinstance(arg, int | float) and not arg for arg in args[1:3])
        return name in _LAYOUT_FREE or ops.is_pointwise(name)


def strides(node: Node, channels_last: bool) -> tuple[Any, ...]:
    tensor = dynamo.example(node)
    if not channels_last:
        return tuple(tensor.stride())
    _, channels, height, width = tensor.shape
    return height * width * channels, 1, width * channels, channels


def _copyable_images(
    trace: Trace, last_uses: Mapping[Node, int], last_writes: Mapping[int, int]
) -> set[Node]:
    """Those for which a copy can stand: no older view is used again, and nothing writes to them."""
    found = set()
    used_until = defaultdict[int, int](int)
    for node in trace.inputs:
        used_until |= dict.fromkeys(storages(node), len(trace.ops))
    for at, (op, mode) in enumerate(zip(trace.ops, trace.modes, strict=True)):
        # After a write under `no_grad`, a copy in that mode would lose the gradient.
        is_image = _has_two_orders(op) and (mode.grad or not dynamo.example(op).requires_grad)
        for storage in storages(op):
            if is_image and max(used_until[storage], last_writes.get(storage, 0)) <= at:
                found.add(op)
            used_until[storage] = max(used_until[storage], last_uses.get(op, at))
    return {node for node in found if dynamo.example(node).is_cpu}


def _has_two_orders(node: Node) -> bool:
    """With one channel or one pixel, both orders are the same."""
    if not _is_activation(node):
        return False
    is_one = [isinstance(size, int) and size == 1 for size in dynamo.example(node).shape]
    return not is_one[1] and not all(is_one[2:])


def _is_activation(node: Node) -> bool:
    """An op's result with four dims. A graph's inputs, such as its weights, keep their strides."""
    value = dynamo.example(node)
    return node.op.startswith("call_") and isinstance(value, torch.Tensor) and value.dim() == 4


def _name(op: Node) -> str:
    return (allowed.name_of(op.target) or "").rpartition(".")[2]
