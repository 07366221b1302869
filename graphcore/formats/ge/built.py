"""A `Graph` that was built in Python, as a source. The graph itself is left as it is."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from graphpool.graphcore.errors import InputError
from graphpool.graphcore.formats.ge.reader import pin_nodes
from graphpool.graphcore.formats.ge.schema import GraphDef, ModelDef
from graphpool.graphcore.formats.ge.source import GeSource
from graphpool.graphcore.formats.ge.tensor_fields import require_ge_dtype
from graphpool.graphcore.formats.ge.value_reader import ValueReader
from graphpool.graphcore.formats.ge.value_writer import ValueWriter
from graphpool.graphcore.formats.weights import WeightStore
from graphpool.graphcore.ir.attrs import Attrs, Withheld
from graphpool.graphcore.ir.descs import OpDesc, Port
from graphpool.graphcore.ir.flatten import flatten
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.tensors import Constant, Tensor, Weight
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
        graph.attrs = stripper.attrs(graph.attrs)
        graph.origins = list(range(first, first + len(graph.descs)))
        first += len(graph.descs)
        for node, desc in enumerate(graph.descs):
            try:
                graph.descs[node] = stripper.op(desc)
            except InputError as error:
                raise InputError(f"{graph.describe(node)}: {error}") from error
    source.withheld = list(stripper.reader.withheld)
    pin_nodes(source.model, keep)
    return source


class _Stripper:
    """Sets aside what the reader would, had the graph come in a file."""

    def __init__(self, weights: WeightStore) -> None:
        self._weights = weights
        self._writer = ValueWriter(weights, ())
        self.reader = ValueReader(weights)
        self.op = cache(self._op)
        self.attrs = cache(self._attrs)

    def _op(self, desc: OpDesc) -> OpDesc:
        if desc.domain != GE:
            raise InputError(f"a built graph holds GE's ops only, and this is {desc.kind}")
        inputs, outputs = tuple(map(self._port, desc.inputs)), tuple(map(self._port, desc.outputs))
        return replace(desc, attrs=self.attrs(desc.attrs), inputs=inputs, outputs=outputs)

    def _port(self, port: Port) -> Port:
        require_ge_dtype(port.desc.dtype)
        if not port.desc.attrs:
            return port
        return port._replace(desc=replace(port.desc, attrs=self.attrs(port.desc.attrs)))

    def _attrs(self, attrs: Attrs) -> Attrs:
        tensors = {}
        for name, value in attrs.items():
            items = value if type(value) is tuple else (value,)
            if any(isinstance(item, Weight | Withheld) for item in items):
                raise InputError(f"{name!r} refers to a model file: compile that file instead")
            if items and all(isinstance(item, Tensor) for item in items):
                constants = tuple(map(self._constant, items))
                tensors[name] = constants if items is value else constants[0]
        entries = GraphDef().attr
        self._writer.attributes(entries, attrs.without(*tensors))
        return self.reader.graph_attributes(entries) | tensors

    def _constant(self, tensor: Tensor) -> Constant:
        require_ge_dtype(tensor.dtype)
        return self._weights.by_size(tensor.dtype, tensor.shape, tensor.data)
