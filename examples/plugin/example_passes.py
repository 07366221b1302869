"""Two passes for graphpool: a pattern rule, and one that walks a whole unit."""

from dataclasses import dataclass
from typing import ClassVar

from graphpool.passes import DType, Node, Pass, Rewriter, rule, scalar


@dataclass(frozen=True)
class ExpandPowers(Pass):
    """Turn a small whole power into multiplications.

    `Pow(x, 3)` becomes `x * x * x`. It declines exponents above `largest`, and all but float32.
    """

    name: ClassVar[str] = "expand-powers"
    exact: ClassVar[bool] = False
    largest: int = 3

    @rule("Pow")
    def whole_power(self, node: Node, rewriter: Rewriter) -> None:
        base, exponent = node.operands()
        if base is None or exponent is None or base.fact.dtype is not DType.FLOAT32:
            return
        # An exponent with dims could broadcast the base to a higher rank.
        power = scalar(exponent) if exponent.fact.shape == () else None
        if power is None or power not in range(2, self.largest + 1):
            return
        product = base
        for _ in range(int(power) - 1):
            product = rewriter.onnx(node, "Mul", product, base)
        rewriter.replace(node.outputs[0], product)


@dataclass(frozen=True)
class ForbidOp(Pass):
    """Fail the compile if the model has an op that the target cannot run."""

    name: ClassVar[str] = "forbid-op"
    op: str = "NonZero"

    def sweep(self, rewriter: Rewriter) -> None:
        for node in rewriter.root.all_nodes():
            if node.type == self.op:
                raise ValueError(f"the target cannot run {self.op}")
