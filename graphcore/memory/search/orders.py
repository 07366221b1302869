"""What an order of nodes costs in memory. It knows nothing of graphs: nodes are numbers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Block(NamedTuple):
    """Bytes that are live from the step of their first user to that of their last."""

    size: int
    users: tuple[int, ...]
    """The first one makes it, and comes before the others in any order, unless it is an input."""
    is_input: bool = False
    """It is live from the start."""
    is_result: bool = False
    """It is live to the end."""


class OrderProblem(NamedTuple):
    """Each of the first three has an item per node. The nodes are numbered in a valid order."""

    predecessors: tuple[tuple[int, ...], ...]
    scratch: tuple[int, ...]
    """Bytes that a node needs only while it runs."""
    overwrites: tuple[tuple[int, ...], ...]
    """The blocks in which a node can put its result, if it is their last user."""
    blocks: tuple[Block, ...]


class Order:
    """An order with the cost of each step. Changing a stretch takes time for that stretch only."""

    def __init__(self, problem: OrderProblem) -> None:
        count = len(problem.predecessors)
        self.problem = problem
        self.successors: list[list[int]] = [[] for _ in range(count)]
        for node, predecessors in enumerate(problem.predecessors):
            for predecessor in predecessors:
                self.successors[predecessor].append(node)
        self.uses: list[list[int]] = [[] for _ in range(count)]
        self._made = [0] * count
        for number, (size, users, is_input, _) in enumerate(problem.blocks):
            for user in users:
                self.uses[user].append(number)
            if not is_input:
                self._made[users[0]] += size
        self.sizes = [block.size for block in problem.blocks]
        self.nodes = list(range(count))
        self.steps = list(range(count))
        """Where each node stands."""
        self.costs = [0] * count
        """The live bytes during each step."""
        self.between = [0] * count + [sum(b.size for b in problem.blocks if b.is_result)]
        """The live bytes before each step, and after the last."""
        self.last = [count if block.is_result else 0 for block in problem.blocks]
        """The step of each block's last user."""
        self.replace(0, self.nodes[:])

    def first(self, block: int) -> int:
        _, users, is_input, _ = self.problem.blocks[block]
        return -1 if is_input else self.steps[users[0]]

    def costs_of(self, start: int, nodes: Sequence[int]) -> list[int]:
        """What the steps from `start` on would cost, with their nodes in this order."""
        return self._sweep(start, nodes)[0]

    def replace(self, start: int, nodes: Sequence[int]) -> None:
        stretch = slice(start, start + len(nodes))
        self.costs[stretch], self.between[stretch], ends = self._sweep(start, nodes)
        self.nodes[stretch] = nodes
        for step, node in enumerate(nodes, start):
            self.steps[node] = step
        for block, node in ends.items():
            self.last[block] = self.steps[node]

    def reached(self, nodes: Iterable[int], stretch: range, *, forwards: bool) -> set[int]:
        """`nodes`, with all within `stretch` that must follow them, or else precede them."""
        edges = self.successors if forwards else self.problem.predecessors
        pending, steps = list(nodes), self.steps
        found = set(pending)
        for node in pending:
            for other in edges[node]:
                if other not in found and steps[other] in stretch:
                    found.add(other)
                    pending.append(other)
        return found

    def _sweep(
        self, start: int, nodes: Sequence[int]
    ) -> tuple[list[int], list[int], dict[int, int]]:
        """The bytes during and before each step, and the node at which each block ends."""
        _, scratch, overwrites, _ = self.problem
        uses, last, sizes, made = self.uses, self.last, self.sizes, self._made
        end = start + len(nodes)
        live = self.between[end]
        costs, between = [], []
        ends: dict[int, int] = {}
        for node in reversed(nodes):
            saved = 0
            for block in uses[node]:
                if last[block] < end and block not in ends:
                    ends[block] = node
                    live += sizes[block]
                    if block in overwrites[node]:
                        saved = made[node]
            costs.append(live + scratch[node] - saved)
            live -= made[node]
            between.append(live)
        return costs[::-1], between[::-1], ends
