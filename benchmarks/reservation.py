"""How fast the VarManager reserves on Redis, as ratios to peers measured in the same run.

Run `python -m benchmarks.reservation`. It starts its own `redis-server`, and exits 1 if a ratio
is over its target.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.memory.sizes import padded_size
from graphpool.proto.variables import Request, Requests, SessionOptions
from graphpool.scheduler.pool.connection import Connection, connect
from graphpool.scheduler.variables import VarManager
from graphpool.scheduler.variables.redis_store import RedisStore
from tests.support.redis_servers import RedisServer

MANY, FEW = 100_000, 100

Comparison = tuple[str, float, float, float]
"""What is compared, our seconds, the peer's seconds, and the target for their ratio."""


def variables(indexes: Sequence[int], stem: str = "layer") -> Requests:
    """Of 61 sizes from 1 to 61 KiB, in a scrambled order."""
    rows = ((index, 256 * (1 + index * 17 % 61)) for index in indexes)
    return Requests.of(
        Request(f"model/{stem}_{index}/weight", DType.FLOAT32, (count,), padded_size(4 * count))
        for index, count in rows
    )


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def large_reservation(pool: Connection, manager: VarManager) -> list[Comparison]:
    requests, options = variables(range(MANY)), SessionOptions(session="large", space="large")
    fields = {name: str(2**37 + 1536 * index) for index, name in enumerate(requests.names)}

    def pipelined() -> None:
        pipeline = pool.client.pipeline(transaction=False)
        for name, address in fields.items():
            pipeline.hset("peer", name, address)
        pipeline.execute()

    ours, each, bulk = [], [], []
    for _ in range(5):
        ours.append(seconds(partial(manager.reserve, options, requests)))
        manager.close("large")
        each.append(seconds(pipelined))
        pool.client.delete("peer")
        bulk.append(seconds(partial(pool.client.hset, "peer", mapping=fields)))
        pool.client.delete("peer")
    reserved, label = statistics.median(ours), f"{MANY:,} variables / as many hash fields"
    return [
        (f"{label}, pipelined", reserved, statistics.median(each), 10),
        (f"{label}, in one HSET", reserved, statistics.median(bulk), 10),
    ]


def small_reservations(manager: VarManager) -> list[Comparison]:
    def fill(session: str, space: str, requests: Requests, donor: str | None = None) -> None:
        manager.reserve(SessionOptions(session=session, space=space, share_from=donor), requests)

    fill("dense", "dense", variables(range(MANY)))
    # Every other block of a space twice the size is freed, which leaves a hole between any two.
    fill("scaffold", "holed", variables(range(2 * MANY)))
    fill("holed", "holed", variables(range(1, 2 * MANY, 2)), donor="scaffold")
    manager.close("scaffold")

    requests = variables(range(FEW), "head")
    times: dict[str, list[float]] = {"empty": [], "dense": [], "holed": []}
    for _ in range(101):
        for space, samples in times.items():
            samples.append(seconds(partial(fill, "small", space, requests)))
            manager.close("small")
    empty, dense, holed = map(statistics.median, times.values())
    label = f"{FEW} variables among {MANY:,} blocks"
    return [
        (f"{label} / in an empty space", dense, empty, 2),
        (f"{label} and as many holes / in an empty space", holed, empty, 2),
    ]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        pool = connect(server.url)
        manager = VarManager(RedisStore(pool.client, pool.prefix))
        comparisons = large_reservation(pool, manager) + small_reservations(manager)
    for label, ours, peer, target in comparisons:
        times = f"{ours * 1000:.1f} ms / {peer * 1000:.1f} ms"
        print(f"{label}: {times} = {ours / peer:.2f} (target: at most {target})")
    return int(any(ours > target * peer for _, ours, peer, target in comparisons))


if __name__ == "__main__":
    sys.exit(main())
