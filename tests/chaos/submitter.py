"""A submitter that the chaos run may kill: `python -m tests.chaos.submitter URL JOURNAL`.

It submits each job that it reads on stdin, and notes in the journal what became of it.
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import graphpool
from graphpool.proto.framing import digest
from graphpool.scheduler.pool.connection import OutageError

_PATIENCE_SECONDS = 180


def patiently(action):
    """An outage that outlasts the client's own patience does not end a job."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return action()
        except OutageError:
            if time.monotonic() > give_up:
                raise
            time.sleep(0.25)


def bytes_of(result):
    with tempfile.TemporaryDirectory() as folder:
        result.save(path := Path(folder, "out.onnx"))
        return digest(path.read_bytes())


def ending_of(fetch):
    try:
        result = patiently(fetch)
    except graphpool.GraphpoolError as error:
        return {"error": str(error)}
    return {"bytes": bytes_of(result), "variables": result.plan["variables"]}


def main(url, journal):
    def note(number, **facts):
        journal.write(json.dumps({"number": number, **facts}).encode() + b"\n")

    def run(line):
        number, model, options = json.loads(line)
        try:
            job = patiently(lambda: pool.submit(model, **options))
            note(number, id=job.id)
            note(number, **ending_of(lambda: job.result(timeout=_PATIENCE_SECONDS)))
        except Exception as error:  # noqa: BLE001 - the run judges it
            note(number, error=repr(error))

    with patiently(lambda: graphpool.Pool(url)) as pool, ThreadPoolExecutor(32) as threads:
        for line in sys.stdin:
            threads.submit(run, line)


if __name__ == "__main__":
    with Path(sys.argv[2]).open("ab", buffering=0) as file:
        main(sys.argv[1], file)
