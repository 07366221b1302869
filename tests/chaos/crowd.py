"""Many threads submit one model at once, as the ranks of a training job do."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import graphpool
from tests.chaos.submitter import bytes_of
from tests.support.redis_servers import RedisServer
from tests.support.workers import running_workers


def run_crowd(folder, model, size, session=None):
    """Returns figures, beside those of one submission. Each is the first on fresh workers."""
    with patch.dict(os.environ, {"GRAPHPOOL_HOME": str(folder / "home")}):
        alone, alone_cpu, _ = _submit_together(folder / "alone", model, 1, session)
        crowd, cpu, peak = _submit_together(folder / "crowd", model, size, session)
    (bytes_alone, plan_alone, units_alone) = alone[0]
    assert all(bytes_ == bytes_alone for bytes_, _, _ in crowd)
    assert all(plan == plan_alone for _, plan, _ in crowd)
    assert sum(units["compiled"] for _, _, units in crowd) == units_alone["distinct"]
    return {
        "submissions": size,
        "session": session,
        "distinct units": units_alone["distinct"],
        "worker CPU s": round(cpu, 2),
        "times that of one": round(cpu / alone_cpu, 2),
        "Redis peak MB": round(peak / 1e6, 1),
    }


def _submit_together(folder, model, size, session):
    everyone = threading.Barrier(size)

    def submit(rank):
        everyone.wait()
        return pool.submit(model, session=session, rank=rank).result(timeout=600)

    with (
        RedisServer(folder) as server,
        running_workers(server.url, 2) as workers,
        graphpool.Pool(server.url) as pool,
        ThreadPoolExecutor(size) as threads,
    ):
        # Heartbeats count too, for as long as this process takes to read the model `size` times.
        before = sum(worker.cpu_seconds() for worker in workers)
        results = list(threads.map(submit, range(size)))
        cpu = sum(worker.cpu_seconds() for worker in workers) - before
        memory = server.client().info("memory")
        starts = [line for worker in workers for line in worker.log().splitlines()]
    assert (
        sum("unit:" in line and " started" in line for line in starts)
        == (results[0].report["units"]["distinct"])
    )
    endings = [(bytes_of(result), result.plan, result.report["units"]) for result in results]
    return endings, cpu, max(memory["used_memory_peak"], memory["used_memory_rss"])
