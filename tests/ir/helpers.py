from contextlib import contextmanager

import pytest

from graphpool.graphcore.errors import GraphError
from graphpool.graphcore.ir.anchors import link
from graphpool.graphcore.ir.descs import OpDesc, TensorDesc
from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.ir.flatten import flatten
from graphpool.graphcore.ir.layouts import Format
from graphpool.graphcore.ir.verify import verify

IMAGE = TensorDesc((1, 3, 8, 8), DType.FLOAT16, Format.NCHW, size=416)


def op(op_type="Op", inputs=0, outputs=1, **fields):
    return (
        OpDesc(op_type, **fields).with_dynamic_input("x", inputs).with_dynamic_output("y", outputs)
    )


def add(graph, name, *producers, op_type="Op", outputs=1):
    """A node fed by output 0 of each producer; None leaves an input unlinked."""
    operands = [producer and producer.outputs[0] for producer in producers]
    return graph.add(op(op_type, len(producers), outputs), operands, name)


def connect(producer, consumer, index=0, output=0):
    link(producer.outputs[output], consumer.inputs[index])


def names(nodes):
    return " ".join(node.name for node in nodes)


@contextmanager
def refused(graph, message):
    """The block raises a GraphError and leaves the model as it was."""
    before = flatten(graph.root)
    with pytest.raises(GraphError, match=message):
        yield
    assert flatten(graph.root) == before
    verify(graph)
