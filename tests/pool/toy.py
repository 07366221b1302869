"""Stand-ins for the three stages, whose jobs say what should go wrong.

Every run of a step is appended to a file in the job's folder, which is how tests count them.
"""

import os
import signal
import time
from pathlib import Path

from graphpool.graphcore.errors import InputError
from graphpool.graphcore.ir.dtypes import DType
from graphpool.proto.framing import content_key, pack, seal, unpack, unseal
from graphpool.proto.variables import Request, Requests

CODE = "c0de" * 8


def job(folder, *units, prepare="prepare", link="link", variables=("w",)):
    """Each step is a name, then optionally a space and what it does: see `_act`."""
    return seal("toy", 1, pack((str(folder), units, prepare, link, variables)))


def expected(*units):
    return "|".join(units).upper().encode()


def runs(folder):
    """The names of the steps that have started, in order."""
    log = Path(folder) / "runs"
    return log.read_text().split() if log.exists() else []


def open_gate(folder):
    (Path(folder) / "gate").touch()


def prepare(job):
    folder, units, step, _, _ = _open(job)
    _act(folder, step)
    blobs = [seal("toy", 1, pack((folder, unit))) for unit in units]
    keys = [content_key(blob) for blob in blobs]
    return pack(keys), dict(zip(keys, blobs, strict=True))


def compile_unit(unit):
    folder, step = _open(unit)
    _act(folder, step)
    return step.upper().encode()


def link(job, layout, results, run=None):
    folder, _, _, step, variables = _open(job)
    _act(folder, step)
    requests = Requests.of(Request(name, DType.FLOAT32, (8,), 64) for name in variables)
    return b"|".join(results[key] for key in unpack("toy", layout)), requests.encode()


def _open(blob):
    return unpack("toy", unseal("toy", 1, blob)[1])


def _act(folder, step):
    name, _, action = step.partition(" ")
    with (Path(folder) / "runs").open("a") as log:
        log.write(f"{name}\n")
    match action.split():
        case ["gate"]:
            give_up = time.monotonic() + 60
            while not (Path(folder) / "gate").exists() and time.monotonic() < give_up:
                time.sleep(0.01)
        case ["sleep", seconds]:
            time.sleep(float(seconds))
        case ["die"]:
            os.kill(os.getpid(), signal.SIGKILL)
        case ["die-once"] if runs(folder).count(name) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        case ["exit"]:
            raise SystemExit(0)
        case ["allocate", size]:
            bytes(int(size))
        case ["refuse"]:
            raise InputError(f"node {name!r} is invalid \udcff")
        case ["bug"]:
            raise ZeroDivisionError(name)
