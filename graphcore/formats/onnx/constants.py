"""Which constants travel by value and which stay behind as weights, by role and by size."""

import math
from dataclasses import replace

import numpy as np

from graphpool.graphcore.errors import InputError
from graphpool.graphcore.formats.onnx.loading import TensorFinder
from graphpool.graphcore.formats.onnx.schema import pb
from graphpool.graphcore.formats.weights import Stored, WeightStore, read_whole
from graphpool.graphcore.ir.dtypes import NUMPY_DTYPES, DType
from graphpool.graphcore.ir.flat import NONE, FlatGraph
from graphpool.graphcore.ir.standard import constant_in
from graphpool.graphcore.ir.tensors import Constant, Tensor, Weight
from graphpool.graphcore.limits import LARGE_WEIGHT_BYTES, MAX_LITERAL_BYTES

_INDEX_DTYPES = (DType.INT64, DType.INT32, DType.BOOL)
_MAX_INDEX_ELEMENTS = 64

# What a shape operand may be computed by without its constants ceasing to be part of the shape.
_PLUMBING = {f"onnx.{op}" for op in ("Cast", "Concat", "Identity", "Reshape", "Slice", "Unsqueeze")}

# The inputs that hold a quantised layer's bias: learnt data, though short and of an index type.
_INTEGER_WEIGHTS = {"onnx.DequantizeLinear": 0, "onnx.QLinearConv": 8}


class ConstantReader:
    def __init__(self, tensors: TensorFinder, weights: WeightStore) -> None:
        self._tensors = tensors
        self._weights = weights

    def from_tensor(self, tensor: pb.TensorProto) -> Constant:
        return self._by_size(*self._tensors.find(tensor))

    def default_of_input(self, tensor: pb.TensorProto) -> Weight:
        """No pass may rely on a value that the caller can override, so it never travels."""
        return self._weights.add(*self._tensors.find(tensor))

    def from_attribute(self, attribute: pb.AttributeProto) -> Constant:
        """The value of a Constant node, in whichever form it is given."""
        match attribute.name:
            case "value":
                return self.from_tensor(attribute.t)
            case "value_int":
                tensor = Tensor.of(attribute.i, DType.INT64)
            case "value_ints":
                tensor = Tensor.of(np.array(attribute.ints), DType.INT64)
            case "value_float":
                tensor = Tensor.of(attribute.f, DType.FLOAT32)
            case "value_floats":
                tensor = Tensor.of(np.array(attribute.floats), DType.FLOAT32)
            case "value_string":
                return self._strings([attribute.s], ())
            case "value_strings":
                return self._strings(list(attribute.strings), (len(attribute.strings),))
            case _:
                raise InputError(f"{attribute.name!r} is not an attribute of Constant")
        return self._by_size(tensor.dtype, tensor.shape, tensor.data)

    def _strings(self, strings: list[bytes], shape: tuple[int, ...]) -> Constant:
        kind = pb.TensorProto.STRING
        return self.from_tensor(pb.TensorProto(data_type=kind, dims=shape, string_data=strings))

    def _by_size(self, dtype: DType, shape: tuple[int, ...], stored: Stored) -> Constant:
        most = _MAX_INDEX_ELEMENTS if dtype in _INDEX_DTYPES else 1
        if dtype is not DType.STRING and math.prod(shape) <= most:
            return Tensor(dtype, shape, read_whole(stored))
        return self._weights.add(dtype, shape, stored)

    def apply_roles(self, graph: FlatGraph) -> None:
        """Correct the choice by size where a constant's consumers show what it is."""
        producers = graph.producers()
        shape_operands: list[int] = []
        for desc, operands in zip(graph.descs, graph.operands, strict=True):
            if desc.traits.shape_operands:
                shape_operands += [
                    operands[i] for i in desc.traits.shape_operands if i < len(operands)
                ]
            index = _INTEGER_WEIGHTS.get(desc.kind, len(operands))
            if index < len(operands) and operands[index] != NONE:
                self._keep_behind(graph, producers[operands[index]])
        seen = {NONE}
        for value in shape_operands:
            if value not in seen:
                seen.add(value)
                node = producers[value]
                self._send_along(graph, node)
                if graph.descs[node].kind in _PLUMBING:
                    shape_operands += graph.operands[node]

    def _keep_behind(self, graph: FlatGraph, node: int) -> None:
        value = constant_in(graph.descs[node])
        if isinstance(value, Tensor) and value.size > 1:
            weight = self._weights.add(value.dtype, value.shape, value.data)
            graph.descs[node] = graph.descs[node].with_attrs(value=weight)

    def _send_along(self, graph: FlatGraph, node: int) -> None:
        value = constant_in(graph.descs[node])
        if (
            isinstance(value, Weight)
            and value.dtype in NUMPY_DTYPES
            and value.nbytes <= MAX_LITERAL_BYTES
        ):
            tensor = Tensor(value.dtype, value.shape, self._weights.read(value))
            graph.descs[node] = graph.descs[node].with_attrs(value=tensor)


def count_readers(graphs: list[FlatGraph]) -> None:
    """Record on each large weight how many inputs read it, which a unit cannot see for itself."""
    holders: dict[Weight, list[tuple[FlatGraph, int]]] = {}
    readers: dict[Weight, int] = {}
    for graph in graphs:
        large: dict[int, Weight] = {}
        for node, (desc, value) in enumerate(zip(graph.descs, graph.first_values(), strict=False)):
            weight = constant_in(desc)
            if isinstance(weight, Weight) and weight.nbytes > LARGE_WEIGHT_BYTES:
                large[value] = weight
                holders.setdefault(weight, []).append((graph, node))
                readers[weight] = readers.get(weight, 0) + (node in graph.marks)  # It is pinned.
        for operands in graph.operands if large else ():
            for operand in operands:
                if operand in large:
                    readers[large[operand]] += 1
    for weight, count in readers.items():
        for graph, node in holders[weight] if count > 1 else ():
            graph.descs[node] = graph.descs[node].with_attrs(value=replace(weight, readers=count))
