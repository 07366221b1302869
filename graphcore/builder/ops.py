"""Declarations of GE's ops, under GE's names for their ports and attributes."""

from functools import partial as _partial

from graphpool.graphcore.builder import declaration as _declaration
from graphpool.graphcore.builder import inference as _infer
from graphpool.graphcore.builder import subgraphs as _subgraphs
from graphpool.graphcore.builder.declaration import OpType
from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.ir.tensors import Tensor

_INT32 = 3
"""The runtime number of int32."""

# Inputs, constants and variables. An input or a variable needs `desc=`.

Data = _declaration.Data
_data = _partial(OpType, inputs="x", outputs="y", attrs={"index": None})
RefData = _data("RefData")
AippData = _data("AippData")
AnnData = _data("AnnData")
Input = OpType("Input", "", "y")
Const = _declaration.Const
Constant = OpType("Constant", "", "y", {"value": Tensor}, infer=_declaration.value_desc)
FileConstant = OpType(
    "FileConstant",
    "",
    "y",
    {
        "file_path": "",
        "file_id": "",
        "shape": list,
        "dtype": DType,
        "location": None,
        "offset": None,
        "length": None,
    },
    infer=_infer.stated,
)
ConstPlaceHolder = OpType(
    "ConstPlaceHolder",
    "",
    "y",
    {
        "origin_shape": list,
        "origin_format": int,
        "storage_shape": list,
        "storage_format": int,
        "expand_dim_rules": str,
        "dtype": DType,
        "addr": int,
        "size": int,
        "placement": 1,
    },
    infer=_infer.placed,
)
_variable = _partial(
    OpType,
    inputs="x",
    outputs="y",
    attrs={"index": 0, "value": None, "container": "", "shared_name": ""},
)
Variable = _variable("Variable")
VariableV2 = _variable("VariableV2")

# Writing to variables, and talking to other ranks.

Assign = OpType(
    "Assign",
    "ref value",
    "ref",
    {"validate_shape": True, "use_locking": False},
    infer=_infer.assigned,
)
AssignAdd = OpType("AssignAdd", "ref value", "ref", {"use_locking": False}, infer=_infer.assigned)
AssignSub = OpType("AssignSub", "var value", "var", {"use_locking": False}, infer=_infer.assigned)
HcomBroadcast = OpType(
    "HcomBroadcast",
    "x*",
    "y*",
    {"root_rank": int, "group": str, "fusion": 0, "fusion_id": -1},
    infer=_infer.operands,
)
HorovodBroadcast = OpType("HorovodBroadcast", "x", "y", {"root_rank": int}, infer=_infer.first)
HcomAllReduce = OpType(
    "HcomAllReduce",
    "x",
    "y",
    {"reduction": str, "group": str, "fusion": 1, "fusion_id": -1},
    infer=_infer.first,
)

# Precision, layout and shape.

Cast = OpType("Cast", "x", "y", {"dst_type": int}, infer=_infer.cast)
TransData = OpType(
    "TransData",
    "src",
    "dst",
    {"src_format": str, "dst_format": str, "src_subformat": 0, "dst_subformat": 0, "groups": 1},
    infer=_infer.converted,
)
Transpose = OpType("Transpose", "x perm", "y", infer=_infer.transposed)
Permute = OpType("Permute", "x", "y", {"order": (0,)}, infer=_infer.permuted)
Reshape = OpType("Reshape", "x shape", "y", {"axis": 0, "num_axes": -1}, infer=_infer.reshaped)
ConcatV2 = OpType("ConcatV2", "x* concat_dim", "y", {"N": int}, infer=_infer.joined)
Shape = OpType("Shape", "x", "y", {"dtype": _INT32}, infer=_infer.shape_of)
Size = OpType("Size", "x", "y", {"dtype": _INT32}, infer=_infer.size)
StringLength = OpType("StringLength", "x", "y", {"unit": "BYTE"}, infer=_infer.lengths)
Fill = OpType("Fill", "dims value", "y", infer=_infer.filled)
RandomUniform = OpType(
    "RandomUniform", "shape", "y", {"dtype": DType, "seed": 0, "seed2": 0}, infer=_infer.drawn
)

# Maths.

_unary = _partial(OpType, inputs="x", outputs="y", infer=_infer.first)
Abs = _unary("Abs")
Ceil = _unary("Ceil")
Cos = _unary("Cos")
Erf = _unary("Erf")
Floor = _unary("Floor")
Gelu = _unary("Gelu")
Identity = _unary("Identity")
LogicalNot = _unary("LogicalNot")
Neg = _unary("Neg")
OnesLike = _unary("OnesLike")
Reciprocal = _unary("Reciprocal")
Relu = _unary("Relu")
Rsqrt = _unary("Rsqrt")
Sigmoid = _unary("Sigmoid")
Sign = _unary("Sign")
Sin = _unary("Sin")
Sqrt = _unary("Sqrt")
Square = _unary("Square")
Tanh = _unary("Tanh")
ZerosLike = _unary("ZerosLike")
Exp = _unary("Exp", attrs={"base": -1.0, "scale": 1.0, "shift": 0.0})
Log = _unary("Log", attrs={"base": -1.0, "scale": 1.0, "shift": 0.0})
SoftmaxV2 = _unary("SoftmaxV2", attrs={"axes": (-1,)})

_binary = _partial(OpType, inputs="x1 x2", outputs="y", infer=_infer.broadcast)
Add = _binary("Add")
Div = _binary("Div")
FloorDiv = _binary("FloorDiv")
FloorMod = _binary("FloorMod")
LogicalAnd = _binary("LogicalAnd")
LogicalOr = _binary("LogicalOr")
Maximum = _binary("Maximum")
Minimum = _binary("Minimum")
Mul = _binary("Mul")
Pow = _binary("Pow")
RealDiv = _binary("RealDiv")
SquaredDifference = _binary("SquaredDifference")
Sub = _binary("Sub")

_comparison = _partial(_binary, infer=_infer.comparison)
Equal = _comparison("Equal")
Greater = _comparison("Greater")
GreaterEqual = _comparison("GreaterEqual")
Less = _comparison("Less")
LessEqual = _comparison("LessEqual")
NotEqual = _comparison("NotEqual")

_reduction = _partial(
    OpType, inputs="x axes", outputs="y", attrs={"keep_dims": False}, infer=_infer.reduced
)
ReduceMax = _reduction("ReduceMax")
ReduceMean = _reduction("ReduceMean")
ReduceMin = _reduction("ReduceMin")
ReduceProd = _reduction("ReduceProd")
ReduceSum = _reduction("ReduceSum")

AddN = OpType("AddN", "x*", "y", {"N": int}, infer=_infer.broadcast)
BiasAdd = OpType("BiasAdd", "x bias", "y", {"data_format": "NHWC"}, infer=_infer.first)
MatMul = OpType(
    "MatMul",
    "x1 x2 bias?",
    "y",
    {"transpose_x1": False, "transpose_x2": False},
    infer=_infer.product,
)
BatchMatMul = OpType(
    "BatchMatMul", "x1 x2", "y", {"adj_x1": False, "adj_x2": False}, infer=_infer.product
)

# Control flow with subgraphs.

_branching = _partial(OpType, outputs="output*", infer=_subgraphs.branch_results)
_if = _partial(_branching, inputs="cond input*", subgraphs="then_branch else_branch")
If = _if("If")
StatelessIf = _if("StatelessIf")
_If = _if("_If")
_case = _partial(_branching, inputs="branch_index input*", subgraphs="branches*")
Case = _case("Case")
StatelessCase = _case("StatelessCase")
_call = _partial(
    _branching,
    inputs="args*",
    subgraphs="f",
    attrs={"config": "", "config_proto": "", "executor_type": ""},
)
PartitionedCall = _call("PartitionedCall")
StatefulPartitionedCall = _call("StatefulPartitionedCall")
_while = _partial(
    OpType, inputs="input*", outputs="output*", subgraphs="cond body", infer=_subgraphs.loop_results
)
While = _while("While", attrs={"parallel_iterations": 10})
StatelessWhile = _while("StatelessWhile", attrs={"parallel_iterations": 10})
_While = _while("_While")

# Control flow with edges.

_switch = _partial(
    OpType, inputs="data pred", outputs="output_false output_true", infer=_infer.switched
)
Switch = _switch("Switch")
RefSwitch = _switch("RefSwitch")
_merge = _partial(OpType, inputs="x*", outputs="y value_index", infer=_infer.merged)
Merge = _merge("Merge")
RefMerge = _merge("RefMerge")
_enter = _partial(_unary, attrs={"frame_name": str, "is_constant": bool})
Enter = _enter("Enter")
RefEnter = _enter("RefEnter")
Exit = _unary("Exit")
RefExit = _unary("RefExit")
NextIteration = _unary("NextIteration")
RefNextIteration = _unary("RefNextIteration")
LoopCond = _unary("LoopCond")
NoOp = OpType("NoOp")

# What partitioning and lowering add. GE leaves the inputs of its switches unnamed.

End = _unary("End", attrs={"peerIndex": 0, "parentOpType": ""})
PlaceHolder = OpType(
    "PlaceHolder",
    "x?",
    "y",
    {"peerIndex": 0, "parentId": "", "parentOpType": "", "anchorIndex": 0, "value": None},
)
LabelSet = OpType("LabelSet", attrs={"_label_switch_index": int})
LabelGotoEx = OpType("LabelGotoEx", attrs={"_label_switch_index": int})
LabelSwitchByIndex = OpType("LabelSwitchByIndex", "__input0", attrs={"_label_switch_list": list})
StreamActive = OpType("StreamActive", attrs={"active_stream_list": ()})
StreamMerge = _merge("StreamMerge")
StreamSwitch = OpType("StreamSwitch", "__input0 __input1", attrs={"switch_condition": 0})
StreamSwitchN = OpType("StreamSwitchN", "__input0")
Send = OpType("Send", attrs={"event_id": int})
Recv = OpType("Recv", attrs={"event_id": int})
