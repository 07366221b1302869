"""Many jobs on a farm under faults, and what must hold afterwards.

The seed decides the jobs and the faults. Where each fault lands also depends on timing.
"""

import os
import random
import time
from collections import defaultdict
from functools import partial
from itertools import pairwise
from unittest.mock import patch

from onnx.numpy_helper import to_array

import graphpool
from graphpool.scheduler.variables import Session
from tests.chaos.farm import WORKERS, Farm
from tests.chaos.submitter import bytes_of, ending_of, patiently
from tests.pool import plugins
from tests.pool.models import branching_model
from tests.support.workers import wait_until

OUTAGES = (Farm.restart_redis, Farm.kill_master, Farm.depose_master)
FAULTS = (
    *(Farm.kill_child, Farm.kill_worker, Farm.freeze_worker),
    *(Farm.drop_connections, Farm.kill_submitter, *OUTAGES),
)
RECOVERY_SECONDS = 15
_NAP = "default,nap(seconds=0.15)"
"""Most jobs take this long for each unit, so that faults find tasks running."""


def run_chaos(folder, seed, count, rounds):
    """Spreads `count` jobs over `rounds` of every fault. Returns figures, or fails an assertion."""
    chance = random.Random(seed)
    env = plugins.install(folder / "plugins", "nap")
    home = {"GRAPHPOOL_HOME": str(folder / "calm"), "GRAPHPOOL_POOL": ""}
    with plugins.visible(folder / "plugins"), patch.dict(os.environ, home):
        jobs = _jobs(chance, folder, count)
        faults = [fault for _ in range(rounds) for fault in chance.sample(FAULTS, len(FAULTS))]
        with Farm(folder, env) as farm:
            for step, fault in enumerate(faults):
                if fault in OUTAGES:
                    farm.calm_down()  # The time of a recovery must not include an outage.
                for job in jobs[step :: len(faults)]:
                    farm.submit(chance, job)
                time.sleep(chance.uniform(0, 0.5))
                fault(farm, chance)
                time.sleep(chance.uniform(0.5, 1.5))
            farm.calm_down()
            farm.redis.wait_for_replica()
            farm.wait_for_submitters()
            endings, orphans = _endings(farm)
            calm = {model: graphpool.compile(model) for model in {job[1] for job in jobs}}
            lost = _check_endings(jobs, endings, calm)
            blocks = _check_addresses(farm, jobs, endings, calm)
            counters = farm.client.ledger.call("cache_stats")[2]
            _check_nothing_is_left(farm)
            slowest = max(farm.recoveries)
            assert slowest <= RECOVERY_SECONDS, f"a killed worker's task waited {slowest:.1f} s"
    counters = dict(zip(counters[::2], map(int, counters[1::2]), strict=True))
    return {
        "jobs": count,
        "faults": len(faults),
        "lost in a failover": lost,
        "fetched for a killed submitter": orphans,
        "blocks": blocks,
        "retries": counters.get(b"retries", 0),
        "messages replaced": counters.get(b"republished", 0),
        "recoveries timed": len(farm.recoveries),
        "slowest recovery": round(slowest, 1),
    }


def _jobs(chance, folder, count):
    """Half of the models are distinct. Many of their units, and their constants, are not."""
    models = [
        branching_model(
            folder / f"model{number}.onnx",
            [1000 + number, *chance.choices(range(count // 2), k=chance.choice([1, 3, 5]))],
            variables=[f"w{index}" for index in chance.sample(range(count), 3)],
            constants=chance.sample(range(count // 4), 2),
        )
        for number in range(count // 2)
    ]
    jobs = []
    for number, model in enumerate([*models, *chance.choices(models, k=count - len(models))]):
        options = {
            "passes": _NAP if chance.random() < 0.7 else None,
            "priority": chance.choice(["high", "normal", "low"]),
            "cache": chance.random() < 0.9,
        }
        if chance.random() < 0.6:
            options |= {"session": f"run-{chance.randrange(12)}", "space": "npu", "rank": number}
        jobs.append((number, str(model), options))
    chance.shuffle(jobs)
    return jobs


def _endings(farm):
    """What became of each job. Those of killed submitters are fetched now, by their ids."""
    endings = defaultdict(dict)
    for entry in farm.entries():
        endings[entry["number"]] |= entry
    orphans = [ending for ending in endings.values() if not {"bytes", "error"} & ending.keys()]
    with graphpool.Pool(farm.redis.url) as pool:
        for ending in orphans:
            ending |= ending_of(lambda id_=ending["id"]: pool.job(id_).result(timeout=120))
        # A submitter may have been killed before it could note the id, and those must end too.
        for id_ in {job.id for job in pool.jobs()} - {one.get("id") for one in endings.values()}:
            assert pool.job(id_).wait(timeout=120).state == "done"
    return endings, len(orphans)


def _check_endings(jobs, endings, calm):
    lost = 0
    for number, model, options in jobs:
        ending = endings[number]
        if "error" in ending:
            assert "failover" in ending["error"], ending
            assert "lost it" in ending["error"], ending
            lost += 1
            continue
        assert ending["bytes"] == bytes_of(calm[model]), (model, options)
        if "session" not in options:
            assert ending["variables"] == calm[model].plan["variables"], (model, options)
    assert lost <= len(jobs) // 2, "so many were lost that the run shows little"
    return lost


def _contents(result):
    """The bytes of each initializer, in whichever graph."""
    graphs, found = [result.to_proto().graph], {}
    for graph in graphs:
        found |= {tensor.name: to_array(tensor).tobytes() for tensor in graph.initializer}
        graphs += (body.g for node in graph.node for body in node.attribute if body.HasField("g"))
    return found


def _check_addresses(farm, jobs, endings, calm):
    """Whatever a job was given is its owner's alone, and is what the session still says."""
    blocks, addresses, variables = set(), defaultdict(set), defaultdict(dict)
    for number, model, options in jobs:
        contents = _contents(calm[model])
        for record in endings[number].get("variables", ()) if "session" in options else ():
            # Equal constants may share a block.
            session = options["session"] if record["kind"] == "variable" else ""
            content = record["name"] if session else contents[record["name"]].hex()
            blocks.add((record["address"], record["size"], session, content))
            addresses[options["session"], model, record["name"]].add(record["address"])
            if session:
                addresses[session, record["name"]].add(record["address"])
                variables[session][record["name"]] = record["address"]
    for first, second in pairwise(sorted(blocks)):
        assert first[0] + first[1] <= second[0], f"{first} overlaps {second}"
    moved = [owner for owner, given in addresses.items() if len(given) > 1]
    assert not moved, f"these were given two addresses: {moved}"
    for session, given in variables.items():
        stored = farm.client.variables().query(session, Session.variable_records)
        assert given.items() <= {(record["name"], record["address"]) for record in stored}
    return len(blocks)


def _check_nothing_is_left(farm):
    client, prefix = farm.client, farm.client.ledger.prefix
    redis = client.ledger.connection.client

    def keys():
        return {key.decode().removeprefix(prefix) for key in redis.scan_iter(count=1000)}

    def is_idle():
        kinds = {key.partition(":")[0] for key in keys()}
        busy = [worker.busy for worker in client.workers()]
        return busy == [0] * WORKERS and not kinds & {"job", "task", "leases", "outbox", "celery"}

    assert all(worker.process.poll() is None for worker in farm.workers), "a worker exited"
    wait_until(is_idle)
    assert client.cache_stats().quarantined == 0

    # As if a day had passed, and the operator had closed the sessions and stopped the workers.
    for id_ in redis.zrange(f"{prefix}retained", 0, -1):
        redis.zadd(f"{prefix}retained", {id_: 1})
    wait_until(lambda: not client.jobs())
    client.cache_clear()
    patiently(partial(client.variables().prune, 0))
    for worker in farm.workers:
        worker.process.terminate()
    assert [worker.process.wait(30) for worker in farm.workers] == [0] * WORKERS
    lasting = {key for key in keys() if not key.endswith(":reached") and key[:6] != "calls:"}
    assert lasting == {"counters", "graphpool:vars:root"}, lasting
    assert all(redis.ttl(prefix + key) > 0 for key in keys() - lasting)
    assert client.cache_stats().bytes == 0
