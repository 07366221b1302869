"""The inputs and outputs of an operator, and the links that are recorded on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Generic, TypeVar

from graphpool.graphcore.errors import GraphError, unknown_name
from graphpool.graphcore.ir.attrs import NO_ATTRS
from graphpool.graphcore.ir.descs import DEFAULT_TENSOR, Declared, TensorDesc
from graphpool.graphcore.ir.layouts import Format

if TYPE_CHECKING:
    from graphpool.graphcore.builder.operators import Operator


@dataclass(eq=False)
class Output:
    """A handle on one output of an operator."""

    operator: Operator
    name: str
    index: int = 0
    desc: TensorDesc = DEFAULT_TENSOR
    known: bool = False
    """Whether `desc` was set or inferred, and is not just the default."""
    is_fixed: bool = False
    """Whether the user set it, so that inference leaves it alone."""
    consumers: dict[Input, None] = field(default_factory=dict)
    """In link order."""

    def __repr__(self) -> str:
        return f"output {self.name!r} of {self.operator}"


@dataclass(eq=False)
class Input:
    operator: Operator
    name: str
    index: int = 0
    desc: TensorDesc = DEFAULT_TENSOR
    optional: bool = False
    source: Output | None = None
    copied: TensorDesc | None = None
    """The source's desc that `desc` was made from; None if the source had none yet."""

    def link(self, source: Output) -> None:
        if self.source is not None:
            del self.source.consumers[self]
        self.source = source
        source.consumers[self] = None
        self.copy_from(source)

    def copy_from(self, source: Output) -> None:
        """Take the source's desc, but for the formats and the attributes."""
        own = DEFAULT_TENSOR if self.desc.format == Format.FORMAT_RESERVED else self.desc
        self.desc = replace(
            source.desc, format=own.format, origin_format=own.origin_format, attrs=self.desc.attrs
        )
        self.copied = source.desc if source.known else None

    def overwrite_from(self, source: Output) -> None:
        """Take the source's whole desc; in its origin layout, if it asks for that."""
        desc = self.copied = source.desc
        if desc.attrs.get("origin_format_is_set") is True and desc.origin_shape is not None:
            stored = {"storage_format": desc.format, "storage_shape": desc.shape}
            attrs = desc.attrs | stored | {"origin_format_is_set": False}
            desc = replace(desc, format=desc.origin_format, shape=desc.origin_shape, attrs=attrs)
        self.desc = desc


@lru_cache(maxsize=1024)
def arriving(own: TensorDesc, source: TensorDesc | None) -> TensorDesc:
    """An input's type and layout alone. If its own format is `ND`, the source's says more."""
    desc = replace(own, attrs=NO_ATTRS, extra=NO_ATTRS, size=0)
    if source is None or own.format != Format.ND or own.shape != source.shape:
        return desc
    return replace(desc, format=source.format, origin_format=source.origin_format)


Port = TypeVar("Port", Input, Output)


class Ports(Generic[Port]):
    """One side of an operator. A dynamic port `x` stands for `x0`, `x1` and so on."""

    def __init__(
        self, side: str, declared: Sequence[Declared], make: Callable[[Declared], Port]
    ) -> None:
        self._side = side
        self._make: Callable[[Declared], Port] = make
        self._dynamic = {name for name, arity in declared if arity == "dynamic"}
        self.groups: dict[str, list[Port]] = {
            item.name: [] if item.name in self._dynamic else [make(item)] for item in declared
        }
        self._number()

    def __iter__(self) -> Iterator[Port]:
        return iter(self._ordered)

    def __len__(self) -> int:
        return len(self._ordered)

    def find(self, key: str | int) -> Port:
        if isinstance(key, str):
            if key not in self._named:
                raise unknown_name(self._side, key, self._named)
            return self._named[key]
        if not 0 <= key < len(self._ordered):
            raise GraphError(f"there is no {self._side} {key}; there are {len(self._ordered)}")
        return self._ordered[key]

    def resize(self, name: str, count: int) -> None:
        """Give a dynamic port `count` members. Those that it has already stay as they are."""
        if name not in self._dynamic:
            raise unknown_name(f"dynamic {self._side}", name, self._dynamic)
        group = self.groups[name]
        added = [f"{name}{number}" for number in range(len(group), count)]
        if count < len(group):
            raise GraphError(f"it already has {len(group)} {self._side}s {name!r}, not {count}")
        for taken in filter(self._named.__contains__, added):
            raise GraphError(f"it already has an {self._side} named {taken!r}")
        group += [self._make(Declared(each)) for each in added]
        self._number()

    def _number(self) -> None:
        self._ordered: list[Port] = [port for group in self.groups.values() for port in group]
        self._named: dict[str, Port] = {port.name: port for port in self._ordered}
        for index, port in enumerate(self._ordered):
            port.index = index
