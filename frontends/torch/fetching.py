"""Getting a compiled function for each piece that can travel: from a cache, a pool or a build."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from graphpool.frontends.torch import machine, target
from graphpool.frontends.torch.host import usable_cpus
from graphpool.frontends.torch.libraries import load_kernels
from graphpool.frontends.torch.messages import SAVED_FILE, Build, Payload
from graphpool.frontends.torch.pieces import Piece
from graphpool.frontends.torch.private import inductor, symbols
from graphpool.frontends.torch.settings import Settings
from graphpool.graphcore.errors import GraphpoolError, PoolError
from graphpool.proto.targets import Artifact, Unit
from graphpool.scheduler.backend import OnProgress, TaskRun, Ticket
from graphpool.scheduler.builds.collecting import Collected
from graphpool.scheduler.builds.local_store import Built
from graphpool.scheduler.embedded.build_queue import build_embedded
from graphpool.scheduler.targets import costly_unit

Function: TypeAlias = Callable[..., Sequence[Any]]

_SHARED_VARIANTS = 3
"""Past these, a variant is for exactly the present sizes, so that ranks need not take turns."""
_WORKER_WAIT_SECONDS = 10
_POOL_RETRY_SECONDS = 60
"""A program has many graphs, and each would wait for a pool that is down."""
_MOST_SLOTS = 4

log = logging.getLogger(__name__)


_variants: dict[str, tuple[Built, Build]] = {}
"""What this process has fetched, by the unit's key."""
_functions: dict[tuple[str, int | None], Function] = {}
"""Those that it has loaded, for each GPU."""
_outages: dict[str, tuple[float, str]] = {}
"""When each pool last failed, and how."""


@dataclass
class Fetched:
    functions: dict[Piece, Function] = field(default_factory=dict)
    """A piece that is missing has been given a `reason`."""
    units: dict[Piece, Unit] = field(default_factory=dict)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    runs: list[TaskRun] = field(default_factory=list)
    jobs: list[str] = field(default_factory=list)
    outage: str = ""
    """Why the pool was not used, if it was not."""


def fetch(
    pieces: Sequence[Piece], settings: Settings, pool: str | None, on_progress: OnProgress | None
) -> Fetched:
    """Each function's guards have been handed to Dynamo."""
    fetched, waiting = Fetched(), list(pieces)
    for variant in range(_SHARED_VARIANTS + 1):
        units = _units(waiting, settings, variant)
        missing = [unit for unit in units.values() if unit.key not in _variants]
        failures = _collect(missing, pool, on_progress, fetched) if missing else {}
        waiting = []
        for piece, unit in units.items():
            if unit.key in failures:
                piece.reason = failures[unit.key]
            elif not symbols.adopt_guards(_variants[unit.key][1].guards, piece.sizes):
                waiting.append(piece)
            elif function := _load(unit.key, piece.gpu, failures):
                fetched.functions[piece], fetched.units[piece] = function, unit
                fetched.artifacts[unit.key] = _variants[unit.key][0].artifact
            else:
                piece.reason = failures[unit.key]
    for piece in waiting:
        piece.reason = "the guards of a unit do not hold for the sizes that it was built for"
    return fetched


def _units(pieces: Sequence[Piece], settings: Settings, variant: int) -> dict[Piece, Unit]:
    made: dict[object, Unit] = {}
    units = {}
    for piece in pieces:
        if (same := (piece.encoded, piece.gpu, piece.hints)) not in made:
            made[same] = _unit(piece, settings, variant)
        units[piece] = made[same]
    return units


def _unit(piece: Piece, settings: Settings, variant: int) -> Unit:
    payload = Payload(
        program=piece.encoded or b"",
        settings=settings,
        gpu=None if piece.gpu is None else machine.gpu_model(piece.gpu),
        variant=(variant, *piece.hints) if variant == _SHARED_VARIANTS else (variant,),
    )
    return costly_unit(
        *(target.NAME, payload.encode(), machine.requirements(piece.gpu)),
        cost=piece.weight / 10,
        hints=piece.hints if piece.gpu is None else (piece.gpu, *piece.hints),
    )


def _collect(
    units: list[Unit], pool: str | None, on_progress: OnProgress | None, fetched: Fetched
) -> dict[str, str]:
    """Returns why each unit that has no result has none."""
    slots = min(_MOST_SLOTS, len(usable_cpus()))
    collected = None
    if pool is not None:
        failed_at, cause = _outages.get(pool, (-_POOL_RETRY_SECONDS, ""))
        try:
            if time.monotonic() - failed_at < _POOL_RETRY_SECONDS:
                fetched.outage = cause
            else:
                collected = _collect_from_pool(units, pool, slots, on_progress, fetched)
        except PoolError as error:
            fetched.outage = str(error)
            _outages[pool] = time.monotonic(), fetched.outage
    if collected is None:
        collected = build_embedded(units, Ticket(), slots=slots, on_progress=on_progress)
    fetched.runs += collected.runs
    failures = {}
    for key, outcome in collected.outcomes.items():
        if isinstance(outcome, GraphpoolError):
            log.debug("unit %s failed: %s", key[:16], outcome)
            failures[key] = f"a unit could not be built: {str(outcome).splitlines()[0]}"
        else:
            _variants[key] = outcome, Build.decode(outcome.record)
    return failures


def _collect_from_pool(
    units: list[Unit], url: str, slots: int, on_progress: OnProgress | None, fetched: Fetched
) -> Collected:
    from graphpool.scheduler.pool.build_queue import collect_builds, submit_builds
    from graphpool.scheduler.pool.client import PoolClient

    ticket = Ticket(priority="high")  # A whole job's GPUs are idle meanwhile.
    with PoolClient(url) as client:
        id_ = submit_builds(client, units, ticket)
        fetched.jobs.append(id_)
        try:
            return collect_builds(
                *(client, id_, units, ticket),
                slots=slots,
                worker_wait=_WORKER_WAIT_SECONDS,
                on_progress=on_progress,
            )
        except BaseException:
            with suppress(PoolError):
                client.cancel(id_)
            raise


def _load(key: str, gpu: int | None, failures: dict[str, str]) -> Function | None:
    if (key, gpu) not in _functions:
        built, build = _variants[key]
        try:
            saved = (built.folder / SAVED_FILE).read_bytes()
            _functions[key, gpu] = inductor.load(saved, load_kernels(built, build), build.gpu, gpu)
        except Exception as error:
            log.debug("unit %s does not load", key[:16], exc_info=True)
            failures[key] = f"a unit does not load here: {error!r}"
    return _functions.get((key, gpu))
