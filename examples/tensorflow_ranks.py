"""Several ranks compile TensorFlow's train and eval graphs into one session.

    python examples/tensorflow_ranks.py FOLDER [--ranks 4] [--pool redis://farm:6379/0]

TensorFlow is needed to make the graphs, and not by the ranks that compile them.
"""

import argparse
import uuid
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import graphpool

FEATURES, CLASSES, LARGEST_BATCH = 64, 10, 32
FETCHES = {"train": ["init", "share", "train", "loss:0"], "eval": ["loss:0"]}


def write_graph(path: Path, *, trains: bool, rank: int, ranks: int) -> None:
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [None, FEATURES], "x")
        labels = tf.placeholder(tf.int32, [None], "labels")
        weights = tf.get_variable("weights", [FEATURES, CLASSES])
        bias = tf.get_variable("bias", [CLASSES])
        logits = tf.nn.bias_add(x @ weights, bias)
        errors = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        loss = tf.reduce_mean(errors, name="loss")
        if trains:
            tf.train.AdamOptimizer().minimize(loss, name="train")
            tf.variables_initializer(tf.global_variables(), "init")
            # Rank 0 sends its initial weights, and the others receive them.
            updates = []
            for key, variable in enumerate((weights, bias), 1):
                group = {"group_size": ranks, "group_key": 1, "instance_key": key}
                group |= {"shape": variable.shape, "name": f"share_{variable.op.name}"}
                if rank == 0:
                    shared = tf.raw_ops.CollectiveBcastSend(input=variable, **group)
                else:
                    shared = tf.raw_ops.CollectiveBcastRecv(T=tf.float32, **group)
                updates.append(tf.assign(variable, shared))
            tf.group(updates, name="share")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def run_rank(rank: int, folder: Path, session: str, pool: str | None) -> dict[str, dict]:
    """What each process of the job does before it trains. It returns the plan of each graph."""
    options = {"session": session, "rank": rank, "pool": pool, "session_ttl": "1h"}
    batch = {"x:0": LARGEST_BATCH, "labels:0": LARGEST_BATCH}
    plans = {}
    for name, fetches in FETCHES.items():
        path = folder / f"{name}.{rank}.pb"
        result = graphpool.compile(path, keep=fetches, graph=name, max_dims=batch, **options)
        result.save(path.with_suffix(".opt.pb"))
        plans[name] = result.plan
    return plans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the graphs")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--session", default=f"example-{uuid.uuid4().hex[:8]}")
    parser.add_argument("--pool", metavar="URL", help="compile on this pool, and not here")
    arguments = parser.parse_args()

    folder, ranks = arguments.folder, arguments.ranks
    folder.mkdir(parents=True, exist_ok=True)
    for rank in range(ranks):
        for name in FETCHES:
            write_graph(
                folder / f"{name}.{rank}.pb", trains=name == "train", rank=rank, ranks=ranks
            )
    with ProcessPoolExecutor(ranks, get_context("spawn")) as processes:
        run = partial(run_rank, folder=folder, session=arguments.session, pool=arguments.pool)
        results = list(processes.map(run, range(ranks)))

    for rank, plans in enumerate(results):
        for name, plan in plans.items():
            addresses = {record["name"]: record["address"] for record in plan["variables"]}
            places = f"weights {addresses['weights']:#x}  bias {addresses['bias']:#x}"
            shared = [record["var_name"] for record in plan["broadcasts"]]
            print(f"rank {rank}  {name:5}  {places}  broadcasts {shared}")


if __name__ == "__main__":
    main()
