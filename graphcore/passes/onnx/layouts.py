"""Stretches of a graph that are transposed on the way in and transposed back on the way out."""

from dataclasses import dataclass
from typing import ClassVar

from graphpool.graphcore.ir.anchors import OutAnchor
from graphpool.graphcore.ir.dtypes import NUMPY_DTYPES
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.limits import LARGE_WEIGHT_BYTES
from graphpool.graphcore.op_facts import ONNX
from graphpool.graphcore.passes.base import Pass
from graphpool.graphcore.passes.fusions.fusion import may_fuse
from graphpool.graphcore.passes.fusions.recipes import reshaped, transposed
from graphpool.graphcore.passes.onnx.transposes import inverse, order_of
from graphpool.graphcore.passes.queries import constant, is_rewritable
from graphpool.graphcore.passes.rewriter import Operand, Rewriter

_ALONG_AN_AXIS = ("Concat", "Split")


@dataclass(frozen=True)
class Layouts(Pass):
    """Run elementwise ops, Concat and Split in the layout around them, where Transposes then go.

    `Transpose(Relu(Transpose(a) + Transpose(b) + c))` becomes `Relu(a + b + c')`, over any number
    of ops. It declines next to quantisation, and unless fewer Transposes are left.
    """

    name: ClassVar[str] = "layouts"

    def sweep(self, rewriter: Rewriter) -> None:
        for graph in rewriter.root.all_graphs():
            for region in _regions(graph, rewriter):
                if region.saving() > 0:
                    region.move(rewriter)


def _regions(graph: Graph, rewriter: Rewriter) -> list["_Region"]:
    """Connected nodes that lie between a Transpose and its inverse."""
    orders: dict[Node, list[int]] = {}
    pending = []
    for node in graph:
        if node.desc.type == "Transpose" and (order := _own_order(node)):
            source = node.in_data_nodes()[0]
            if source.type != "Transpose" and orders.get(source) == inverse(order):
                pending.append(source)
        elif node in orders and _is_movable(node, len(orders[node]), rewriter):
            order = orders[node]
        else:
            orders.pop(node, None)
            continue
        orders[node] = order
        for reader in node.out_data_nodes():
            orders.setdefault(reader, order)

    between: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in between:
            between.add(node)
            sources = () if node.type == "Transpose" else node.in_data_nodes()
            pending += (source for source in sources if orders.get(source) == orders[node])

    regions: list[_Region] = []
    region_of: dict[Node, _Region] = {}
    for node in filter(between.__contains__, graph) if between else ():
        if node not in region_of:
            regions.append(_Region(orders[node]))
            pending = [node]
            while pending:
                item = pending.pop()
                if item in between and item not in region_of and orders[item] == orders[node]:
                    region_of[item] = regions[-1]
                    pending += _neighbours(item)
        if node.type != "Transpose":
            region_of[node].nodes[node] = None
    return regions


def _neighbours(node: Node) -> list[Node]:
    readers = [reader for reader in node.out_data_nodes() if reader.type != "Transpose"]
    return readers if node.type == "Transpose" else readers + node.in_data_nodes()


def _own_order(node: Node) -> list[int] | None:
    return order_of(node) if is_rewritable(node, "Transpose") and node.operand(0) else None


def _laid_out(node: Node) -> list[OutAnchor]:
    """The operands whose axes are those of the result."""
    operands = node.in_data_peers()[: 1 if node.type == "Split" else None]
    return operands if node.type in _ALONG_AN_AXIS else [v for v in operands if v.fact.shape != ()]


def _is_movable(node: Node, rank: int, rewriter: Rewriter) -> bool:
    desc = node.desc
    is_known = desc.domain == ONNX and desc.traits.pure
    if not is_known or not (desc.traits.elementwise or desc.type in _ALONG_AN_AXIS):
        return False
    if any(output.fact.rank != rank for output in node.outputs) or not may_fuse(rewriter, node):
        return False
    if any(reader.desc.traits.quantization for reader in node.out_data_nodes()):
        return False
    return all(
        0 < found.nbytes <= LARGE_WEIGHT_BYTES and found.dtype in NUMPY_DTYPES
        if (found := constant(value))
        else value.fact.rank == rank
        for value in _laid_out(node)
    )


class _Region:
    def __init__(self, order: list[int]) -> None:
        self._order, self._back = order, inverse(order)
        self.nodes: dict[Node, None] = {}
        """In the order of the graph."""

    def saving(self) -> int:
        """How many fewer Transposes there would be. An earlier move may have changed that."""
        if any(node.erased for node in self.nodes):
            return 0
        saved = 0
        for value in {value for node in self.nodes for value in _laid_out(node)}:
            if _own_order(value.node) == self._order:
                if value.node.in_data_nodes()[0] in self.nodes:
                    return 0  # It is read in both layouts.
                saved += all(port.node in self.nodes for port in value.peers)
            elif value.node not in self.nodes and not constant(value):
                saved -= 1
        for value in (value for node in self.nodes for value in node.outputs):
            outside = [port.node for port in value.peers if port.node not in self.nodes]
            undoing = sum(_own_order(reader) == self._back for reader in outside)
            saved += undoing - (undoing < len(outside))
        return saved

    def move(self, rewriter: Rewriter) -> None:
        moved: dict[OutAnchor, Operand] = {}
        for node in self.nodes:
            desc, laid_out = node.desc, _laid_out(node)
            for value in laid_out:
                if value not in moved:
                    moved[value] = self._entering(value, node, rewriter)
            if node.type in _ALONG_AN_AXIS:
                desc = desc.with_attrs(axis=self._order[node.attrs.get("axis", 0)])
            operands = [moved[v] if v and v in laid_out else v for v in node.operands()]
            copy = rewriter.add(node, desc, operands)
            copy.name = node.name
            moved |= zip(node.outputs, copy.outputs, strict=True)
        # From the end, so that the readers within the region are gone by then.
        for node in reversed(self.nodes):
            for value in node.outputs:
                for reader in [port.node for port in value.peers]:
                    if _own_order(reader) == self._back and (new := moved[value]):
                        rewriter.replace(reader.outputs[0], new)
                if value.peers:
                    restored = rewriter.onnx(node, "Transpose", moved[value], perm=self._order)
                    rewriter.replace(value, restored)

    def _entering(self, value: OutAnchor, reader: Node, rewriter: Rewriter) -> Operand:
        if found := constant(value):
            if found.size == 1:
                return value
            shape = (1,) * (len(self._order) - len(found.shape)) + found.shape
            return transposed(reshaped(found, shape), self._back)
        if _own_order(value.node) == self._order:
            return value.node.operand(0)
        return rewriter.onnx(reader, "Transpose", value, perm=self._back)
