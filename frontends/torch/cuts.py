"""Where a graph may be cut without a change of meaning, and what each cut would cost.

Gap `n` lies before op `n`. A compiled piece treats its inputs as eager mode would, provided that it
knows which of them share memory, and that nothing changes what it has saved for its backward pass.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.fx import Node

from graphpool.frontends.torch.private import attention, dynamo, vmap
from graphpool.frontends.torch.program import UnsupportedError
from graphpool.frontends.torch.reading import Trace, storages, tensors_of


class Gaps(NamedTuple):
    allowed: NDArray[np.bool_]
    cost: NDArray[np.int64]
    """How many results cross it on their way to another op."""


def find_gaps(trace: Trace, last_writes: Mapping[int, int]) -> Gaps:
    count = len(trace.ops)
    made = dict.fromkeys(trace.inputs, -1) | {op: at for at, op in enumerate(trace.ops)}
    last_use = {node: at for at, op in enumerate(trace.ops) for node in trace.operands[op]}
    lives = {node: (made[node], end) for node, end in last_use.items()}
    crossing = [(start, end) for start, end in lives.values() if start >= 0]
    # Only tensors can be passed from one piece to the next.
    barred = [life for node, life in lives.items() if not _is_tensor(node)]
    if not all(map(_is_tensor, trace.output_nodes)):
        raise UnsupportedError("the graph returns a container")

    has_autograd = any(
        mode.grad and _requires_grad(op) for op, mode in zip(trace.ops, trace.modes, strict=True)
    )
    holders = defaultdict(list)
    for node in lives:
        for storage in storages(node):
            holders[storage].append(node)
    barred_gaps = _overlaps([*barred, *_vmap_spans(trace), *_attention_spans(trace)], count) > 0
    for storage, last_write in last_writes.items():
        nodes = holders[storage]
        if sum(made[node] < 0 for node in nodes) > 1:
            raise UnsupportedError("the graph writes to an input that shares memory with another")
        # A piece would be compiled as if two views that it is given were apart.
        shared = _overlaps([lives[node] for node in nodes], count) > 1
        barred_gaps[: last_write + 1] |= shared[: last_write + 1]
        if has_autograd:
            # An earlier piece may save the tensor for its backward pass, unlike eager mode.
            first = min(_first_use(trace, node, made) for node in nodes)
            barred_gaps[first + 1 : last_write + 1] = True
    return Gaps(~barred_gaps, _overlaps(crossing, count))


def differentiated(trace: Trace, written: set[int]) -> set[Node]:
    """The results through which a gradient can arrive.

    A piece's backward pass is given zeros for any other, and would turn a parameter's gradient of
    None into zeros too.
    """
    reached, read = set[Node](), set[int]()

    def reach(nodes: Sequence[Node]) -> None:
        reached.update(nodes)
        read.update(*(storages(node) for node in nodes if _requires_grad(node)))

    read.update(*map(storages, trace.inputs))  # The caller sees what is written to these.
    reach(trace.output_nodes)
    for op in reversed(trace.ops):
        # What an op writes may be read through any other view.
        is_write = not (results := storages(op)) or bool(written & results & read)
        if is_write or (op in reached and _requires_grad(op)):
            reach(trace.operands[op])
    return reached


def _requires_grad(node: Node) -> bool:
    return any(tensor.requires_grad for tensor in tensors_of(dynamo.example(node)))


def _vmap_spans(trace: Trace) -> Iterator[tuple[int, int]]:
    starts = []
    for at, op in enumerate(trace.ops):
        if op.target is vmap.PREPARE:
            yield at, at + 1
        elif op.target is vmap.ENTER:
            starts.append(at)
        elif op.target is vmap.EXIT:
            yield starts.pop(), at


def _attention_spans(trace: Trace) -> Iterator[tuple[int, int]]:
    """From each choice of attention kernels to where it is undone. Both are the same op."""
    usual, start, choices = attention.enabled_kernels(), None, 0
    for at, op in enumerate(trace.ops):
        if op.target in attention.TARGETS and start is None:
            start = at
        if op.target is attention.ENABLE_ONLY and start is not None:
            choices += 1
            if choices % 2 == 0 and {kernel.args[0] for kernel in op.args[0]} == usual:
                yield start, at
                start = None
    if start is not None:
        raise UnsupportedError("the graph ends inside an sdpa_kernel block")


def _first_use(trace: Trace, node: Node, made: dict[Node, int]) -> int:
    if made[node] >= 0:
        return made[node]
    return min((made[user] for user in node.users if user in trace.operands), default=0)


def _overlaps(lives: list[tuple[int, int]], count: int) -> NDArray[np.int64]:
    """For each gap, how many of the spans from one op to another cross it."""
    steps = np.zeros(count + 2, np.int64)
    for start, end in lives:
        steps[start + 1] += 1
        steps[end + 1] -= 1
    return steps.cumsum()[:-1]


def _is_tensor(node: Node) -> bool:
    return isinstance(dynamo.example(node), torch.Tensor)
