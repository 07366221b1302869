"""Running a pipeline until nothing changes.

The rules of all passes share one worklist, indexed by op, so a node is looked at again only when
something near it was edited. Sweeps run in between, each time the worklist is empty.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from time import perf_counter

from graphpool.graphcore.errors import CompileError
from graphpool.graphcore.ir.descs import OpDesc
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import NO_ORIGIN, Node
from graphpool.graphcore.ir.verify import verify
from graphpool.graphcore.op_facts import UNKNOWN_OP
from graphpool.graphcore.passes.base import ANY_OP, Pass, Rule
from graphpool.graphcore.passes.rewriter import Rewriter
from graphpool.graphcore.shapes.inference import annotate
from graphpool.graphcore.weight_facts import WeightFacts

_EDITS_PER_NODE = 100
"""Real pipelines make about two. Rules that undo each other would go on for ever."""


@dataclass
class PassStatistics:
    rewrites: int = 0
    seconds: float = 0.0


class PassError(CompileError):
    """A pass raised, left an invalid graph or would not settle."""

    def __init__(self, pass_name: str, where: str, cause: str, origin: int = NO_ORIGIN) -> None:
        super().__init__(
            f"the pass {pass_name!r} failed at {where}: {cause}; try --skip {pass_name}"
        )
        self.pass_name, self.cause, self.origin = pass_name, cause, origin


def run_passes(
    root: Graph,
    passes: Sequence[Pass],
    *,
    start: Iterable[Node] | None = None,
    weights: WeightFacts | None = None,
    check: bool = False,
) -> dict[str, PassStatistics]:
    """Rewrite `root` and its subgraphs in place.

    Rules begin at the nodes in `start`, by default all. Without `weights`, `root` is a unit.
    `check` verifies the graph after every edit.
    """
    run = _Run(Rewriter(root, annotate(root), weights), passes, check)
    return run.until_settled(root.all_nodes() if start is None else start)


class _RuleSet:
    """The rules of some passes, by the op that they are offered."""

    def __init__(self, passes: Iterable[Pass]) -> None:
        self._all = [(kind, owner, rule) for owner in passes for kind, rule in owner.rules()]
        self._by_kind: dict[tuple[str, bool], list[tuple[Pass, Rule]]] = {}

    def offered(self, desc: OpDesc) -> list[tuple[Pass, Rule]]:
        # An op of an opset that is newer than we know may have changed its meaning.
        key = desc.kind, desc.traits is UNKNOWN_OP and desc.domain == "onnx"
        if key not in self._by_kind:
            kinds = () if key[1] else (desc.kind, ANY_OP)
            self._by_kind[key] = [(owner, rule) for kind, owner, rule in self._all if kind in kinds]
        return self._by_kind[key]


class _Run:
    def __init__(self, rewriter: Rewriter, passes: Sequence[Pass], check: bool) -> None:
        self._rewriter = rewriter
        self._passes = passes
        self._check = check
        self._budget = _EDITS_PER_NODE * (sum(map(len, rewriter.root.all_graphs())) + 10)
        self._statistics = {item.name: PassStatistics() for item in passes}

    def until_settled(self, start: Iterable[Node]) -> dict[str, PassStatistics]:
        rewriter = self._rewriter
        near = _RuleSet(item for item in self._passes if not item.looks_far)
        far = {item.name: _RuleSet([item]) for item in self._passes if item.looks_far}
        sweeping = [
            item for item in self._passes if item.looks_far or type(item).sweep is not Pass.sweep
        ]
        swept_at = dict.fromkeys((item.name for item in sweeping), -1)
        rewriter.revisit(start)
        while True:
            while (node := rewriter.next_to_visit()) is not None:
                self._offer(node, near)
            # The earliest stale sweep goes first, so later passes see a graph that is tidy.
            stale = next((p for p in sweeping if swept_at[p.name] != rewriter.edits), None)
            if stale is None:
                return self._statistics
            started_at = rewriter.edits
            self._apply(stale, None, None)
            for node in rewriter.root.all_nodes() if stale.looks_far else ():
                self._offer(node, far[stale.name])
            # A sweep finishes its own work, while a far-looking rule may enable another.
            swept_at[stale.name] = started_at if stale.looks_far else rewriter.edits

    def _offer(self, node: Node, rules: _RuleSet) -> None:
        if node.erased or node.pinned or node.has_control_edges:
            return
        for owner, rule in rules.offered(node.desc):
            if self._apply(owner, rule, node):
                return

    def _apply(self, owner: Pass, rule: Rule | None, node: Node | None) -> bool:
        """Run a rule on a node, or else the pass's sweep. True if it edited."""
        rewriter, statistics = self._rewriter, self._statistics[owner.name]
        edits, started = rewriter.edits, perf_counter()
        try:
            if rule is None or node is None:
                owner.sweep(rewriter)
            else:
                rule(node, rewriter)
            if self._check and rewriter.edits != edits:
                verify(rewriter.root)
        except MemoryError:
            raise
        except Exception as error:
            raise self._failure(owner, node, f"{type(error).__name__}: {error}") from error
        statistics.seconds += perf_counter() - started
        statistics.rewrites += rewriter.edits - edits
        if rewriter.edits > self._budget:
            raise self._failure(owner, node, f"it is still rewriting after {self._budget} edits")
        return rewriter.edits != edits

    def _failure(self, owner: Pass, node: Node | None, cause: str) -> PassError:
        where = node or self._rewriter.root
        return PassError(owner.name, str(where), cause, node.origin if node else NO_ORIGIN)
