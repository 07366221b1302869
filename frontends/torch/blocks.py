"""Finding a model's repeated blocks from its tree of modules.

This only chooses what Dynamo is asked to trace. Whether two blocks share a trace is decided by
Dynamo's guards, so a poor choice here costs time and never changes a result.
"""

from collections import Counter
from collections.abc import Hashable
from functools import cache

from torch import nn

_LEAST_SHARE = 0.3
"""Of a model's modules. With fewer in blocks, too much of it would stay uncompiled."""
_MOSTLY, _NEGLIGIBLE = 0.7, 0.15
_MOST_TOWERS = 3


def find_blocks(model: nn.Module) -> dict[nn.Module, Hashable]:
    """The outermost modules that repeat, each with its kind. Empty if they are too few."""
    kind_of, size_of = cache(_kind), cache(_size)
    candidates = list(filter(_may_be_block, model.modules()))
    repeats = Counter(map(kind_of, candidates))
    layer_classes = {type(each) for each in candidates if repeats[kind_of(each)] > 1}

    def blocks_in(module: nn.Module) -> list[nn.Module]:
        children = list(module.children())
        # An odd one out, such as the first block of a stage, goes with its siblings.
        classes = {type(child) for child in children if repeats[kind_of(child)] > 1}
        if isinstance(module, nn.ModuleList | nn.Sequential):  # Even in a stage where all are odd.
            classes |= layer_classes - {nn.Sequential}
        found = []
        for child in children:
            inner, times = blocks_in(child), repeats[kind_of(child)]
            is_stack = any(
                count > _MOST_TOWERS and count * size > _MOSTLY * size_of(child)
                for (_, size), count in Counter((type(b), size_of(b)) for b in inner).items()
            )
            is_tower = is_stack and times <= _MOST_TOWERS  # As a teacher beside its student.
            found += [child] if type(child) in classes and times and not is_tower else inner
        return found

    outermost = list(dict.fromkeys(blocks_in(model)))
    # A final norm is of the same kind as those inside the blocks, but is not worth a compile.
    classes, largest = Counter(map(type, outermost)), max(map(size_of, outermost), default=0)
    blocks = [b for b in outermost if classes[type(b)] > 1 and size_of(b) > _NEGLIGIBLE * largest]
    if sum(map(size_of, blocks)) < _LEAST_SHARE * size_of(model):
        return {}
    return {block: kind_of(block) for block in blocks}


def _may_be_block(module: nn.Module) -> bool:
    if type(module).__module__.startswith("torch.nn."):
        return _size(module) > 1 and not isinstance(module, nn.ModuleList | nn.ModuleDict)
    return any(True for _ in module.parameters())


def _kind(module: nn.Module) -> Hashable:
    tensors = *module.parameters(), *module.buffers()
    shapes = (None if nn.parameter.is_lazy(tensor) else tensor.shape for tensor in tensors)
    return *map(type, module.modules()), *shapes


def _size(module: nn.Module) -> int:
    return sum(1 for _ in module.modules())
