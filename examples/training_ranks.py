"""Several ranks of a training job compile three graphs into one session.

    python examples/training_ranks.py [--ranks 4] [--pool redis://farm:6379/0]

Every graph of every rank finds each variable at the same address.
"""

import argparse
import uuid
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

import graphpool
from graphpool import ge

BATCH, FEATURES, CLASSES = 32, 64, 10
STEPS, RATE = 100, 0.01
GROUP = "hccl_world_group"


def variables() -> tuple[ge.Operator, ge.Operator]:
    """An operator belongs to one graph, so each graph makes its own. Their names tie them."""
    weights = ge.Variable(name="weights", desc=ge.tensor([FEATURES, CLASSES]))
    return weights, ge.Variable(name="bias", desc=ge.tensor([CLASSES]))


def init_graph() -> ge.Graph:
    """Each rank draws its own weights, and then takes those of rank 0."""
    weights, bias = variables()
    drawn = [
        ge.Assign(weights, ge.RandomUniform([FEATURES, CLASSES], dtype="float32")),
        ge.Assign(bias, ge.Constant(name="zeros", value=np.zeros(CLASSES, np.float32))),
    ]
    shared = ge.HcomBroadcast([weights, bias], root_rank=0, group=GROUP, name="share", after=drawn)
    updates = [ge.Assign(weights, shared.output(0)), ge.Assign(bias, shared.output(1))]
    return ge.build("init", targets=updates)


def train_graph() -> ge.Graph:
    """Gradient descent on the squared error, with the gradients summed over the ranks."""

    def keep_going(step: ge.Operator, *_: ge.Operator) -> ge.Operator:
        return ge.Less(step, STEPS)

    def descend(*state: ge.Operator) -> list[ge.Operator]:
        step, weights, bias, x, labels = state
        error = ge.Sub(ge.MatMul(x, weights, bias), labels)
        gradients = ge.MatMul(x, error, transpose_x1=True), ge.ReduceSum(error, [0])
        updated = [
            ge.Sub(value, ge.Mul(ge.HcomAllReduce(gradient, reduction="sum", group=GROUP), RATE))
            for value, gradient in zip((weights, bias), gradients, strict=True)
        ]
        return [ge.Add(step, 1), *updated, x, labels]

    weights, bias = variables()
    x = ge.Data(name="x", desc=ge.tensor([BATCH, FEATURES]))
    labels = ge.Data(name="labels", desc=ge.tensor([BATCH, CLASSES]))
    loop = ge.While([0, weights, bias, x, labels], cond=keep_going, body=descend, name="steps")
    updates = [ge.Assign(weights, loop.output(1)), ge.Assign(bias, loop.output(2))]
    return ge.build("train", targets=updates)


def eval_graph() -> ge.Graph:
    x = ge.Data(name="x", desc=ge.tensor([BATCH, FEATURES]))
    return ge.build("eval", ge.SoftmaxV2(ge.MatMul(x, *variables())))


def run_rank(rank: int, session: str, pool: str | None) -> dict[str, dict]:
    """What each process of the job does before it trains. It returns the plan of each graph."""
    options = {"session": session, "rank": rank, "pool": pool, "session_ttl": "1h"}
    graphs = init_graph(), train_graph(), eval_graph()
    return {graph.name: graphpool.compile(graph, **options).plan for graph in graphs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--session", default=f"example-{uuid.uuid4().hex[:8]}")
    parser.add_argument("--pool", metavar="URL", help="compile on this pool, and not here")
    arguments = parser.parse_args()

    with ProcessPoolExecutor(arguments.ranks, get_context("spawn")) as processes:
        run = partial(run_rank, session=arguments.session, pool=arguments.pool)
        ranks = list(processes.map(run, range(arguments.ranks)))

    print(f"session {arguments.session}")
    for rank, plans in enumerate(ranks):
        for graph, plan in plans.items():
            held = (record for record in plan["variables"] if record["kind"] == "variable")
            addresses = "  ".join(f"{record['name']} {record['address']:#x}" for record in held)
            print(f"rank {rank}  {graph:5}  {addresses}")
    for record in ranks[0]["init"]["broadcasts"]:
        line = "broadcast {broadcast_name}[{idx}]: {var_name}, {input_size} bytes at {input_offset}"
        print(line.format(**record))


if __name__ == "__main__":
    main()
