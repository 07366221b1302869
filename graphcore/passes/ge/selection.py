"""Which of the chosen passes work on a graph, and in which order."""

from collections.abc import Container

from graphpool.graphcore.ir.descs import OpDesc, untyped_inputs, untyped_outputs
from graphpool.graphcore.lowering.marks import is_lowered
from graphpool.graphcore.op_facts import GE
from graphpool.graphcore.passes.base import Pass
from graphpool.graphcore.passes.ge.cancel_trans import CancelTrans
from graphpool.graphcore.passes.ge.dead_code import GeDeadCode
from graphpool.graphcore.passes.ge.duplicates import GeCommonSubexpressions, MergeConstants
from graphpool.graphcore.passes.ge.variable_formats import VariableFormats
from graphpool.graphcore.passes.rewriter import Rewriter

# A unit cannot see what is dead, or what is a variable, so it runs only the first. That one keeps
# the earliest of equal nodes and settles before the others start, so no cut changes the result.
GE_PASSES: tuple[type[Pass], ...] = (
    GeCommonSubexpressions,
    GeDeadCode,
    MergeConstants,
    CancelTrans,
    VariableFormats,
)


def ge_passes_for(rewriter: Rewriter, names: Container[str]) -> list[Pass] | None:
    """GE's passes of these names, as far as they apply. None if the graph is of another format."""
    descs = {node.desc for node in rewriter.root.all_nodes()}
    if any(desc.domain != GE for desc in descs) or all(map(_is_of_any_format, descs)):
        return None
    if is_lowered(descs):
        return []
    able = GE_PASSES[:1] if rewriter.weights is None else GE_PASSES
    return [kind() for kind in able if kind.name in names]


def _is_of_any_format(desc: OpDesc) -> bool:
    """The inputs, constants and results of other formats are GE's ops too, but untyped."""
    return (
        desc.traits.structural
        and desc.inputs == untyped_inputs(len(desc.inputs))
        and desc.outputs == untyped_outputs(len(desc.outputs))
    )
