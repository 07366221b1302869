"""Shape folding."""

from dataclasses import dataclass
from typing import ClassVar

from graphpool.graphcore.ir.anchors import OutAnchor
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.passes.base import ANY_OP, Pass, rule
from graphpool.graphcore.passes.queries import constant
from graphpool.graphcore.passes.rewriter import Rewriter
from graphpool.graphcore.shapes.facts import Fact


@dataclass(frozen=True)
class Shapes(Pass):
    """Replace what is computed from shapes with constants, and compute each other dim once.

    With `x: [batch, 32]`, `Shape(x)[1]` becomes `32`, and every `Shape(_)[0]` that is known to be
    `batch` becomes the first of them.
    """

    name: ClassVar[str] = "shapes"

    @rule(ANY_OP)
    def known_value(self, node: Node, rewriter: Rewriter) -> None:
        known = [output for output in node.outputs if output.fact.value and output.peers]
        if not known or node.desc.traits.structural:
            return
        if all(constant(value) for value in node.in_data_peers()):
            return  # That is for `fold` to decide.
        for output in known:
            assert output.fact.value is not None
            rewriter.replace(output, output.fact.value)

    def sweep(self, rewriter: Rewriter) -> None:
        for graph in rewriter.root.all_graphs():
            first_with: dict[Fact, OutAnchor] = {}
            for value in [value for node in graph.nodes() for value in node.outputs]:
                elements = value.fact.symbolic
                if elements is None or None in elements or value.node.erased:
                    continue
                first = first_with.get(value.fact)
                if first is None or first.node.erased:
                    first_with[value.fact] = value
                elif value.peers:
                    rewriter.replace(value, first)
