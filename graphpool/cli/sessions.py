"""The commands that read and free the VarManager's state."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from graphpool.cli.common import (
    AGE,
    json_option,
    pool_option,
    print_json,
    print_table,
    printable,
    warn,
)

if TYPE_CHECKING:
    from graphpool.scheduler.variables import Session, VarManager

_session_option = click.option("--session", required=True, metavar="S", help="The session's name.")


@click.command("vars")
@_session_option
@pool_option
@json_option
def vars_command(session: str, pool: str | None, as_json: bool) -> None:
    """List a session's variables and constants, with their addresses."""
    records = _read(pool, session, lambda found: found.variable_records())
    columns = ("name", "kind", "dtype", "shape", "memory", "address", "size")
    _print_records(records, columns, as_json)


@click.command("broadcasts")
@_session_option
@pool_option
@json_option
def broadcasts_command(session: str, pool: str | None, as_json: bool) -> None:
    """List the variables that a session's graphs broadcast."""
    from graphpool.proto.variables import BroadcastRecord

    records = _read(pool, session, lambda found: found.broadcast_records())
    _print_records(records, BroadcastRecord._fields, as_json)


@click.group("session")
def session_command() -> None:
    """List sessions, and close them to free their memory."""


@session_command.command("list")
@pool_option
@json_option
def list_command(pool: str | None, as_json: bool) -> None:
    """List the open sessions and what each holds."""
    sessions = _manager(pool).sessions()
    if as_json:
        print_json([session._asdict() for session in sessions])
        return
    rows = [
        (
            session.name,
            session.space or "(private)",
            session.graphs,
            session.blocks,
            session.hbm_bytes,
            session.rdma_bytes,
            _age(session.idle_seconds),
            session.ttl_seconds and _age(session.ttl_seconds),
        )
        for session in sessions
    ]
    print_table(("session", "space", "graphs", "blocks", "hbm", "rdma", "idle", "ttl"), rows)


@session_command.command("close")
@click.argument("session")
@pool_option
@json_option
def close_command(session: str, pool: str | None, as_json: bool) -> None:
    """Free what SESSION alone holds, and drop its records."""
    closed = _manager(pool).close(session)
    if not closed:
        warn(f"no session named {session!r} is open")
    _print_closed([session] if closed else [], as_json)


@session_command.command("prune")
@click.option("--idle", type=AGE, required=True, help="How long unused, such as 12h or 7d.")
@pool_option
@json_option
def prune_command(idle: float, pool: str | None, as_json: bool) -> None:
    """Close every session that has been idle for at least AGE."""
    closed = _manager(pool).prune(idle)
    if not closed:
        warn(f"no session has been idle for {_age(idle)}")
    _print_closed(closed, as_json)


def _manager(pool: str | None) -> VarManager:
    """Its connection lasts as long as the command."""
    keep = click.get_current_context().with_resource
    if pool:
        from graphpool.scheduler.pool.connection import connect
        from graphpool.scheduler.variables.redis_store import pool_manager

        return pool_manager(keep(closing(connect(pool))))
    from graphpool.scheduler import database
    from graphpool.scheduler.variables import SqliteStore, VarManager

    return VarManager(SqliteStore(keep(closing(database.connect(database.home_folder())))))


def _read(
    pool: str | None, session: str, read: Callable[[Session], list[dict[str, Any]]]
) -> list[dict[str, Any]]:
    is_open, records = _manager(pool).query(session, lambda found: (found.is_open, read(found)))
    if not is_open:
        warn(f"no session named {session!r} is open: see `graphpool session list`")
    return records


def _print_records(records: list[dict[str, Any]], columns: tuple[str, ...], as_json: bool) -> None:
    if as_json:
        print_json(records)
    else:
        print_table(columns, ([record[column] for column in columns] for record in records))


def _print_closed(names: list[str], as_json: bool) -> None:
    if as_json:
        print_json(names)
        return
    for name in names:
        click.echo(f"closed {printable(name)}")


def _age(seconds: float) -> str:
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, length = next((pair for pair in units if seconds >= pair[1]), ("s", 1))
    return f"{round(seconds / length, 1):g}{unit}"
