"""Fresh `value_info` for a model that came with some.

A runtime learns from it which dynamic dims are equal, and fuses less without that. What the model
had may be stale, so inference supplies it anew: `finish` records it, and this spells it.
"""

from collections.abc import Sequence

from graphpool.graphcore.formats.onnx.conventions import VALUE_INFO
from graphpool.graphcore.formats.onnx.interface import is_placeholder
from graphpool.graphcore.formats.onnx.schema import pb
from graphpool.graphcore.ir.attrs import Attrs
from graphpool.graphcore.ir.names import NamePool


def add_value_info(graph: pb.GraphProto, attrs: Attrs) -> None:
    """`graph` has its inputs and outputs already. Dims take the names that the inputs give them."""
    types, names, numbers = attrs.get(VALUE_INFO) or ((), (), ())
    number_of = dict(zip(names, numbers, strict=True))
    pool, dim_names = NamePool(), dict[int, str]()
    for value in (*graph.input, *graph.output, *graph.value_info):
        pool.reserve(dim.dim_param for dim in value.type.tensor_type.shape.dim)
    for value in graph.input:
        sizes = types[number_of.pop(value.name)][1:] if value.name in number_of else ()
        for size, dim in zip(sizes, value.type.tensor_type.shape.dim, strict=False):
            if not is_placeholder(dim.dim_param):
                dim_names.setdefault(size, dim.dim_param)
    for size in (size for row in types for size in row[1:]):
        if size < 0 and size not in dim_names:
            dim_names[size] = pool.claim(f"dim{-size}")
    spelt = [_type_of(row, dim_names) for row in types]
    for name, number in number_of.items():
        graph.value_info.add(name=name, type=spelt[number])


def _type_of(row: Sequence[int], dim_names: dict[int, str]) -> pb.TypeProto:
    declared = pb.TypeProto()
    tensor = declared.tensor_type
    tensor.elem_type = row[0]
    tensor.shape.SetInParent()
    for size in row[1:]:
        if size >= 0:
            tensor.shape.dim.add(dim_value=size)
        else:
            tensor.shape.dim.add(dim_param=dim_names[size])
    return declared
