"""A `Graph` that was built in Python, as a source. The graph itself is left as it is."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from graphpool.graphcore.errors import InputError
from graphpool.graphcore.formats.ge.reader import pin_nodes
from graphpool.graphcore.formats.ge.schema import ModelDef
from graphpool.graphcore.formats.ge.source import GeSource
from graphpool.graphcore.formats.ge.tensor_fields import require_ge_dtype
from graphpool.graphcore.formats.weights import WeightStore
from graphpool.graphcore.ir.attrs import Attrs, Withheld
from graphpool.graphcore.ir.descs import OpDesc, Port, TensorDesc
from graphpool.graphcore.ir.flatten import flatten
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.tensors import Tensor, Weight
from graphpool.graphcore.ir.verify import verify
from graphpool.graphcore.op_facts import GE


def read_graph(root: Graph, *, keep: Iterable[str] = ()) -> GeSource:
    if root.parent_node is not None:
        raise InputError(f"{root} is a subgraph: compile its root, {root.root}")
    verify(root)
    source = GeSource(None, ModelDef(name=root.name).SerializeToString(), flatten(root))
    stripper = _Stripper(source.weights)
    first = 0
    for graph in source.model.graphs:
        graph.attrs = stripper.value(graph.attrs)
        graph.origins = list(range(first, first + len(graph.descs)))
        first += len(graph.descs)
        for node, desc in enumerate(graph.descs):
            try:
                graph.descs[node] = stripper.op(desc)
            except InputError as error:
                raise InputError(f"{graph.describe(node)}: {error}") from error
    pin_nodes(source.model, keep)
    return source


class _Stripper:
    """Makes weights of the large tensors, in whichever attribute they are."""

    def __init__(self, weights: WeightStore) -> None:
        self._weights = weights
        self.op = cache(self._op)

    def _op(self, desc: OpDesc) -> OpDesc:
        if desc.domain != GE:
            raise InputError(f"a built graph holds GE's ops only, and this is {desc.kind}")
        inputs, outputs = self._ports(desc.inputs), self._ports(desc.outputs)
        return replace(desc, attrs=self.value(desc.attrs), inputs=inputs, outputs=outputs)

    def _ports(self, ports: tuple[Port, ...]) -> tuple[Port, ...]:
        return tuple(port._replace(desc=self.value(port.desc)) for port in ports)

    def value(self, value: Any) -> Any:
        match value:
            case Tensor():
                require_ge_dtype(value.dtype)
                return self._weights.by_size(value.dtype, value.shape, value.data)
            case TensorDesc():
                require_ge_dtype(value.dtype)
                return replace(value, attrs=self.value(value.attrs)) if value.attrs else value
            case Attrs():
                return Attrs({name: self.value(item) for name, item in value.items()})
            case tuple():
                return tuple(map(self.value, value))
            case Weight() | Withheld():
                raise InputError("it refers to bytes in a model file: compile that file instead")
        return value
