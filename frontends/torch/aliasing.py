"""Dynamo does not guard on which inputs share memory, and code that writes to one depends on it.

A whole model is usually called alike each time. Blocks that share a trace are not.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphpool.frontends.torch.private import dynamo
from graphpool.frontends.torch.reading import nodes_within
from graphpool.frontends.torch.writes import declared_writes


def aliasing_check(graph: torch.fx.GraphModule) -> Callable[[Sequence[Any]], bool] | None:
    """Whether, of these inputs, one that the graph writes shares memory with another.

    None if it writes to none.
    """
    examples = map(dynamo.example, graph.graph.find_nodes(op="placeholder"))
    declared = {storage for node in nodes_within(graph) for storage in declared_writes(node)}
    tensors = {
        at: dynamo.was_written(example) or dynamo.storage_of(example) in declared
        for at, example in enumerate(examples)
        if dynamo.is_dense(example)
    }
    written = [at for at, is_written in tensors.items() if is_written]
    others = [at for at, is_written in tensors.items() if not is_written]

    def are_aliased(inputs: Sequence[Any]) -> bool:
        storages = {dynamo.storage_of(inputs[at]) for at in written}
        return len(storages) < len(written) or any(
            dynamo.storage_of(inputs[at]) in storages for at in others
        )

    return are_aliased if written else None
