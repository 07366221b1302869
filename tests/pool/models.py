"""Small ONNX models whose units are known: each branch of an `If` is one."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 16


def branching_model(path, factors, *, length=1, variables=(), constants=()):
    """Writes a chain of `If`s, with one branch of `length` steps for each of `factors`.

    Equal factors give equal units. Then come additions of each of `variables`, which are names,
    and of each of `constants`, which are seeds. Those that there are make one more unit.
    """
    nodes, value = [], "x"
    for number, pair in enumerate(zip(factors[::2], factors[1::2], strict=True)):
        branches = {
            side: _branch(f"{side}{number}", value, factor, length)
            for side, factor in zip(("then_branch", "else_branch"), pair, strict=True)
        }
        nodes.append(helper.make_node("If", ["flag"], [value := f"if{number}"], **branches))
    weights = [_weight(name, 0) for name in variables]
    weights += [_weight(f"constant{seed}", 1 + seed) for seed in constants]
    for weight in weights:
        nodes.append(helper.make_node("Add", [value, weight.name], [f"plus_{weight.name}"]))
        value = f"plus_{weight.name}"
    flag = helper.make_tensor_value_info("flag", TensorProto.BOOL, [])
    inputs = [_row("x"), flag, *map(_row, variables)]
    graph = helper.make_graph(nodes, "branching", inputs, [_row(value)], weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def _branch(name, value, factor, length):
    scalar = numpy_helper.from_array(np.float32(factor + 2))
    constant = f"{name}_factor{factor}"
    nodes = [helper.make_node("Constant", [], [constant], value=scalar)]
    for step in range(length):
        copy, product = f"{name}_copy{step}", f"{name}_product{step}"
        nodes.append(helper.make_node("Identity", [value], [copy]))
        nodes.append(helper.make_node("Mul", [copy, constant], [product]))
        nodes.append(helper.make_node("Tanh", [product], [value := f"{name}_step{step}"]))
    return helper.make_graph(nodes, name, [], [_row(value)])


def _weight(name, seed):
    return numpy_helper.from_array(np.random.default_rng(seed).random(WIDTH, np.float32), name)


def _row(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [WIDTH])
