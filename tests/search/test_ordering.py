"""The search for an order, on problems that are only numbers, against brute force."""

from functools import cache
from random import Random

import pytest

from graphpool.graphcore.memory.search.budget import Budget
from graphpool.graphcore.memory.search.ordering import find_order
from graphpool.graphcore.memory.search.orders import Block, Order, OrderProblem


def random_problem(seed, count):
    random = Random(seed)
    operands = [
        random.sample(range(n), min(n, random.choice([0, 1, 1, 2, 2]))) for n in range(count)
    ]
    sizes, overwrites = [], []
    for own in operands:
        in_place = own and random.random() < 0.3
        sizes.append(sizes[own[0]] if in_place else 2 ** random.randint(0, 6))
        overwrites.append((own[0],) if in_place else ())
    blocks = []
    for node, size in enumerate(sizes):
        readers = [other for other in range(count) if node in operands[other]]
        is_input = not operands[node] and random.random() < 0.3
        blocks.append(Block(size, (node, *readers), is_input, random.random() < 0.15))
    scratch = tuple(random.choice([0, 0, 0, 20]) for _ in range(count))
    return OrderProblem(tuple(map(tuple, operands)), scratch, tuple(overwrites), tuple(blocks))


def cost(problem, done, node):
    assert done.issuperset(problem.predecessors[node])
    total, is_in_place = problem.scratch[node], False
    for number, (size, users, is_input, is_result) in enumerate(problem.blocks):
        waiting = set(users) - done
        if (is_input or users[0] in done or users[0] == node) and (is_result or waiting):
            total += size
            is_in_place |= (
                number in problem.overwrites[node] and waiting == {node} and not is_result
            )
    return total - is_in_place * problem.blocks[node].size


def costs(problem, nodes):
    assert sorted(nodes) == list(range(len(problem.scratch)))
    return [cost(problem, set(nodes[:step]), node) for step, node in enumerate(nodes)]


def lowest_peak(problem):
    @cache
    def from_here(done):
        ready = (n for n, own in enumerate(problem.predecessors) if done.issuperset(own))
        peaks = (max(cost(problem, done, n), from_here(done | {n})) for n in ready if n not in done)
        return min(peaks, default=0)

    return from_here(frozenset())


def test_costs_are_kept_up_to_date():
    for seed in range(10):
        problem = random_problem(seed, 25)
        order = Order(problem)
        assert order.costs == costs(problem, order.nodes)
        rank = find_order(problem, Budget(2000)).index
        for start in (3, 12, 0):
            order.replace(start, sorted(order.nodes[start : start + 12], key=rank))
            assert order.costs == costs(problem, order.nodes)


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 200), marks=pytest.mark.slow)])
def test_small_problems_mostly_get_their_best_order(seeds):
    best = improvable = 0
    for seed in seeds:
        problem = random_problem(seed, 11)
        stored, lowest = max(costs(problem, range(11))), lowest_peak(problem)
        peaks = [max(costs(problem, find_order(problem, Budget(5000), n))) for n in range(2)]
        assert max(peaks) <= stored, seed
        best += min(peaks) == lowest
        improvable += lowest < stored
    assert improvable > len(seeds) / 2
    assert best >= 0.95 * len(seeds)


@pytest.mark.parametrize("steps", [0, 30, 300, 3000])
def test_a_budget_that_ends_anywhere_leaves_a_valid_order(steps):
    for seed in range(4):
        problem = random_problem(seed, 70)
        found = find_order(problem, Budget(steps), seed)
        assert max(costs(problem, found)) <= max(Order(problem).costs)
        assert found == find_order(problem, Budget(steps), seed)


def test_branches_that_ran_side_by_side_run_one_after_another():
    count = 150  # Each branch widens the input and narrows it again; the last node joins them.
    wide, narrow = range(count), range(count, 2 * count)
    blocks = [Block(1000, (node, node + count)) for node in wide]
    blocks += [Block(1, (node, 2 * count)) for node in narrow]
    predecessors = (*[()] * count, *((node,) for node in wide), tuple(narrow))
    nodes = len(predecessors)
    problem = OrderProblem(predecessors, (0,) * nodes, ((),) * nodes, tuple(blocks))
    found = find_order(problem, Budget(20_000))
    assert max(Order(problem).costs_of(0, found)) == 1000 + count
