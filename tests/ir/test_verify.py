import random
import re

import pytest

from graphpool.graphcore import limits
from graphpool.graphcore.errors import GraphError
from graphpool.graphcore.ir.flat import FlatGraph, FlatModel, Marks
from graphpool.graphcore.ir.flatten import flatten
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.traversal import topological_order
from graphpool.graphcore.ir.verify import verify, verify_model
from graphpool.graphcore.limits import MAX_NESTING
from graphpool.graphcore.text import from_text, value_parser
from tests.ir.helpers import add, op

TEXT = """
graph main {
  %a = ge.A() name "a"
  %b = ge.B(%a) name "b" after %a
  %c = ge.Call(%a) name "c" first = graph one { %i = capture 0 } second = graph two {}
}
"""


def parse(statements):
    return from_text(f"graph main (opset 17) {{ {statements} }}")


def raises(message):
    return pytest.raises(GraphError, match=re.escape(message))


@pytest.mark.parametrize(
    "statements",
    [
        "%b = onnx.Neg(%a); %a = onnx.Neg(%x); %x = input float32[]",
        "%m = ge.Merge(_, %n); %n = ge.NextIteration(%m)",
        'onnx.A() name "n"; onnx.B() name "n"; ge.C() name "n"',
        'ge.A(); ge.A(); ge.Const() name "n"; ge.Const() name "n"; ge.A() name "n"',
        "%x = capture 5",
    ],
)
def test_valid_graphs(statements):
    assert verify_model(flatten(parse(statements))) is None


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("%a = onnx.Neg(%a)", "cycle: node 'a' (Neg) in graph 'main' -> back to the first"),
        ("%a = ge.A() after %b; %b = ge.B(%a)", "cycle"),
        ("%m = ge.Merge(%n) after %n; %n = ge.NextIteration(%m)", "cycle"),
        ('ge.A() name "n"; ge.B() name "n"', "node 'n' (B) in graph 'main': an earlier node"),
        ("ge.F(_) f = graph g { %x = capture 1 }", "in graph 'g': _parent_node_index is 1, and"),
        ("ge.F(_) f = graph g { %x = capture -1 }", "the parent node has 1 inputs"),
        ('ge.F(_) f = graph g { ge.Data() {_parent_node_index = "0"} }', "is '0'"),
        (
            "ge.F(_) f = graph g { ge.NetOutput(_)"
            " with(inputs = [x = desc(bool[], attrs = {_parent_node_index = 0})]) }",
            "the parent node has 0 outputs",
        ),
        ("onnx.If(_) {_captures = 2} then_branch = _", "_captures is 2"),
        (f"%x = input float32{[1] * 65}", "65 dims"),
        (f"%x = constant weight(0) float32{[1] * 65}", "65 dims"),
        (f"ge.A(_) with(inputs = [x = desc(bool{[1] * 65})])", "65 dims"),
    ],
)
def test_invalid_graphs(statements, message, monkeypatch):
    monkeypatch.setattr(value_parser, "MAX_RANK", 99)  # It would refuse some of them itself.
    with raises(message):
        verify(parse(statements))


def test_a_cycle_is_named_without_the_nodes_around_it():
    graph = parse("%x = ge.X(); %out = ge.O(%b); %a = ge.A(%x, %b); %b = ge.B(%a)")
    with pytest.raises(GraphError) as caught:
        verify(graph)
    assert sorted(re.findall(r"node '(\w+)'", str(caught.value))) == ["a", "b"]


def accepts(check, graph):
    try:
        check(graph)
    except GraphError:
        return False
    return True


def test_the_verifier_finds_a_cycle_exactly_when_a_sort_does():
    chooser, outcomes = random.Random(0), set()
    for _ in range(300):
        graph = Graph()
        nodes = [graph.add(op(chooser.choice(["A", "A", "NextIteration"]), 1)) for _ in range(6)]
        for node in chooser.sample(nodes, 4):
            node.inputs[0].set_peer(chooser.choice(nodes).outputs[0])
        chooser.choice(nodes).add_control_input(chooser.choice(nodes))
        outcomes.add((accepts(verify, graph), accepts(topological_order, graph)))
    assert outcomes == {(True, True), (False, False)}


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("operands", [(), (3,), (0,)], "node 'b' (B) in graph 'main': input 0 reads value 3"),
        ("operands", [(), (-2,), (0,)], "reads value -2"),
        ("operands", [(), (), (0,)], "node 'b' (B) in graph 'main': 0 operands for 1 inputs"),
        ("operands", [], "0 operand lists, not 3"),
        ("names", [], "0 node names"),
        ("origins", [], "0 origins"),
        ("value_names", [], "0 value names"),
        ("controls", {1: (3,)}, "control input is missing or repeated"),
        ("controls", {1: (0, 0)}, "control input is missing or repeated"),
        ("controls", {3: (0,)}, "on a missing node"),
        ("marks", {-1: Marks(1)}, "on a missing node"),
        ("marks", {0: Marks(recv_events=(-1,))}, "32-bit"),
        ("consumer_orders", {0: (1, 1)}, "not a permutation of its 2 edges"),
        ("consumer_orders", {7: (0,)}, "not a permutation of its 0 edges"),
        ("successor_orders", {0: (1, 0)}, "not a permutation of its 1 edges"),
        ("inputs", (0, 0), "its inputs"),
        ("outputs", (3,), "its outputs"),
        ("subgraphs", {2: (1,)}, "1 subgraphs for 2 slots"),
        ("subgraphs", {2: (1, 1)}, "subgraph 1 is missing or is mounted elsewhere"),
        ("subgraphs", {2: (1, 0)}, "subgraph 0 is"),
        ("subgraphs", {2: (1, 3)}, "subgraph 3 is"),
        ("subgraphs", {2: (1, -1)}, "graph 'two' is not mounted"),
    ],
)
def test_malformed_columns(column, value, message):
    model = flatten(from_text(TEXT))
    setattr(model.root, column, value)
    with raises(message):
        verify_model(model)


@pytest.mark.parametrize(("name", "message"), [("one", "subgraph named 'one'"), ("", "a name")])
def test_subgraph_names(name, message):
    model = flatten(from_text(TEXT))
    model.graphs[2].name = name
    with raises(message):
        verify_model(model)


def nested(depth):
    graphs = [FlatGraph(f"g{level}") for level in range(depth + 1)]
    for level, graph in enumerate(graphs[:-1]):
        graph.append(op().with_slot("body"))
        graph.subgraphs[0] = (level + 1,)
    return FlatModel(graphs)


def test_limits(monkeypatch):
    verify_model(nested(MAX_NESTING))
    with raises(f"nested more than {MAX_NESTING} deep"):
        verify_model(nested(MAX_NESTING + 1))
    monkeypatch.setattr(limits, "MAX_NODES", 2)
    with raises("too many nodes; the limit is 2"):
        verify_model(nested(3))


def link_to_erased(graph, a, b, c):
    gone = add(graph, "gone")
    graph.remove(gone)
    b.inputs[0].set_peer(None)
    b.inputs[0].peer = gone.outputs[0]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda graph, a, b, c: a.outputs[0].peers.clear(), "at one end only"),
        (lambda graph, a, b, c: setattr(b.inputs[0], "peer", None), "at one end only"),
        (lambda graph, a, b, c: a.out_control.peers.clear(), "at one end only"),
        (lambda graph, a, b, c: b.in_control.peers.clear(), "at one end only"),
        (lambda graph, a, b, c: c.subgraph(0).move([b]), "is not in the same graph"),
        (link_to_erased, "is erased"),
        (lambda graph, a, b, c: setattr(b, "desc", op(inputs=2)), "its desc has (2, 1, 0)"),
        (lambda graph, a, b, c: setattr(b.outputs[0], "index", 1), "is at position 0"),
        (lambda graph, a, b, c: setattr(c.subgraph(0), "name", "new"), "not registered"),
        (lambda graph, a, b, c: setattr(c.subgraph(0), "parent_node", a), "not mounted there"),
        (lambda graph, a, b, c: setattr(c, "subgraphs", (None, None)), "mounted nowhere"),
        (lambda graph, a, b, c: graph.inputs.update({add(Graph(), "far"): None}), "the input"),
        (lambda graph, a, b, c: graph.outputs.extend(add(Graph(), "far").outputs), "the output"),
    ],
)
def test_corrupt_objects(corrupt, message):
    graph = from_text(TEXT)
    verify(graph, ordered=True)
    corrupt(graph, *graph)
    with raises(message):
        verify(graph)


@pytest.mark.parametrize("first", ["ge.B(%a)", "ge.B() after %a"])
def test_stored_order_matters_only_on_request(first):
    graph = parse(f"ge.F() f = graph g {{ {first}; %a = ge.A() }}")
    verify(graph)
    with raises("in graph 'g' is stored before its predecessor, node 'a'"):
        verify(graph, ordered=True)
