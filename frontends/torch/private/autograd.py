"""What autograd saves for a backward pass."""

from contextlib import AbstractContextManager

import torch
from torch.autograd.graph import Node

from graphpool.frontends.torch.private.dynamo import storage_of


def saved_storages(root: Node) -> set[int]:
    """Those that PyTorch's own ops have saved, in that node and in all that it leads to."""
    found, seen, pending = set(), {root}, [root]
    while pending:
        node = pending.pop()
        for name in dir(node):
            # A Python function has its tensors under another name, and is skipped.
            if name.startswith("_raw_saved_") and hasattr(type(node), name.removeprefix("_raw")):
                found |= _storages_in(node, name.removeprefix("_raw"))
        following = {each for each, _ in node.next_functions if each is not None} - seen
        seen |= following
        pending += following
    return found


def version_of(tensor: torch.Tensor) -> int:
    """It grows with each write. A tensor from inference mode has none, and cannot be written."""
    return 0 if tensor.is_inference() else int(tensor._version)


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def hidden_from_dispatch_modes() -> AbstractContextManager[None]:
    """For ops on plain tensors. Autograd still records them."""
    guard: AbstractContextManager[None] = torch._C._DisableTorchDispatch()
    return guard


def _storages_in(node: Node, attribute: str) -> set[int]:
    try:
        saved = getattr(node, attribute)
    except RuntimeError:  # It has been overwritten since, which only a backward pass should report.
        return set()
    tensors = saved if isinstance(saved, tuple) else (saved,)
    return {storage_of(t) for t in tensors if t is not None and torch._C._has_storage(t)}
