import numpy as np
import pytest

from graphpool import ge
from graphpool.ge import Format, GraphError
from tests.builder.support import data, flag, type_of


def converted(x, old, new):
    return ge.TransData(x, src_format=old, dst_format=new)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: ge.Add(data(4, 1, 3), data(5, 1)), "float32[4, 5, 3]"),
        (lambda: ge.Mul(data(-1, -1, 0), data(1, 7, 1)), "float32[-1, 7, 0]"),
        (lambda: ge.Sub(data(-2), data(3)), "float32[-2]"),
        (lambda: ge.Less(data(3), 0.5), "bool[3]"),
        (lambda: ge.AddN([data(2), data(2), data(2)]), "float32[2]"),
        (lambda: ge.MatMul(data(3, 2), data(3, 5), transpose_x1=True), "float32[2, 5]"),
        (
            lambda: ge.BatchMatMul(data(7, 1, 2, 3), data(4, 5, 3), adj_x2=True),
            "float32[7, 4, 2, 5]",
        ),
        (lambda: ge.Cast(data(2), dst_type="bfloat16"), "bfloat16[2]"),
        (lambda: ge.Transpose(data(2, 3, 4), [2, 0, 1]), "float32[4, 2, 3]"),
        (lambda: ge.Permute(data(2, 3, 4), order=[1]), "float32[3, 2, 4]"),
        (lambda: ge.Reshape(data(2, 6), [-1, 4]), "float32[3, 4]"),
        (lambda: ge.ReduceSum(data(2, 3, 4), [0, -1]), "float32[3]"),
        (lambda: ge.ReduceMean(data(2, 3), 1, keep_dims=True), "float32[2, 1]"),
        (lambda: ge.ConcatV2([data(2, 3), data(-1, 4)], -1), "float32[2, 7]"),
        (lambda: ge.AssignSub(data(2, 3), 1), "float32[2, 3]"),
        (lambda: ge.Fill([2, 3], np.int8(0)), "int8[2, 3]"),
        (lambda: ge.RandomUniform([5], dtype="float16"), "float16[5]"),
        (lambda: ge.Shape(data(2, 3), dtype="int64"), "int64[2]"),
        (lambda: ge.Size(data(2, 3)), "int32[]"),
        (lambda: ge.StringLength(data(3, dtype="string")), "int32[3]"),
        (lambda: ge.Switch(data(3), flag()).output(1), "float32[3]"),
        (lambda: ge.Merge([None, data(3)]).output("y"), "float32[3]"),
        (
            lambda: ge.HcomBroadcast([data(1), data(2)], root_rank=0, group="g").output(1),
            "float32[2]",
        ),
        (lambda: converted(data(1, 3, 8, 9), "NCHW", "NHWC"), "float32[1, 8, 9, 3]"),
        (lambda: converted(data(1, 8, 9, 17), "NHWC", "NC1HWC0"), "float32[1, 2, 8, 9, 16]"),
        (
            lambda: converted(data(512, dtype="float16"), "ND", "FRACTAL_NZ"),
            "float16[32, 1, 16, 16]",
        ),
        (lambda: converted(data(17, 33, dtype="int8"), "ND", "FRACTAL_NZ"), "int8[2, 2, 16, 32]"),
    ],
)
def test_output_descs_follow_from_the_inputs(make, expected):
    assert type_of(make()) == expected


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ge.Add(data(2), data(3), name="n"), r"node 'n' \(Add\): .*do not broadcast"),
        (lambda: ge.MatMul(data(2, 3), data(2, 3)), "cannot multiply"),
        (lambda: ge.MatMul(data(3), data(3, 1)), "no matrix"),
        (lambda: ge.Assign(data(2), data(3)), r"assigns a \[3\] to a \[2\]"),
        (lambda: ge.Reshape(data(12), [5, -1]), "12 elements do not fit"),
        (lambda: ge.Transpose(data(2, 3), [0, 0]), "not an order of the axes"),
        (lambda: ge.ReduceSum(data(2), [1]), "has no axis 1"),
        (lambda: ge.ConcatV2([data(2, 3), data(3, 3)], 1), "cannot join"),
        (lambda: ge.Cast(data(2), dst_type=5), "not one of GE's dtype numbers"),
    ],
)
def test_inputs_that_do_not_fit_are_refused_at_once(make, cause):
    with pytest.raises(GraphError, match=cause):
        make()


def test_a_format_passes_through_elementwise_ops_and_comes_back_from_a_blocked_one():
    x = data(1, 3, 8, 8, format="NCHW")
    blocked = ge.Cast(ge.Relu(converted(x, "NCHW", "NC1HWC0")), dst_type="float32")
    assert blocked.output().desc.format == Format.NC1HWC0
    assert converted(blocked, "NC1HWC0", "NCHW").output().desc is x.output().desc


def test_a_desc_that_cannot_be_inferred_must_be_given_and_then_flows_on():
    reshape = ge.Reshape(data(6), data(2, dtype="int32"), name="r")
    product = ge.MatMul(reshape, data(3, 4))
    with pytest.raises(GraphError, match=r"output 'y' of node 'r'.*give `desc=`"):
        ge.build("g", product)
    reshape.update_output_desc(0, ge.tensor([2, 3]))
    ge.build("g", product)
    assert product.node.desc.outputs[0].desc.shape == (2, 4)


def test_a_desc_that_the_user_gave_wins():
    assert type_of(ge.Add(data(2), data(3), desc=ge.tensor([9], "int8"))) == "int8[9]"
