"""The VarManager's operations. Each is atomic, and safe to repeat after a lost reply."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphpool.graphcore.collector import collector_paused
from graphpool.graphcore.errors import InputError
from graphpool.proto.variables import (
    Grant,
    Memory,
    Opened,
    Request,
    Requests,
    SessionOptions,
    granted_broadcasts,
)
from graphpool.scheduler.variables.allocate import Surroundings, allocate, grant_of
from graphpool.scheduler.variables.private import reserve_private
from graphpool.scheduler.variables.ranks import agreed_record
from graphpool.scheduler.variables.records import Entry, SessionHeader
from graphpool.scheduler.variables.roster import Roster
from graphpool.scheduler.variables.rows import Table
from graphpool.scheduler.variables.session import Session
from graphpool.scheduler.variables.shortage import NoRoomError, fitting
from graphpool.scheduler.variables.store import Change, Result, Snapshot, Store
from graphpool.scheduler.variables.witness import Witness


class SessionSummary(NamedTuple):
    name: str
    space: str | None
    share_from: str | None
    graphs: int
    blocks: int
    hbm_bytes: int
    """The steps of the blocks that it holds, shared ones included."""
    rdma_bytes: int
    last_use: float
    """Seconds since 1970."""
    idle_seconds: float
    ttl_seconds: float | None


class VarManager:
    def __init__(self, store: Store, witness: Witness | None = None) -> None:
        self._store, self._witness = store, witness

    def open(self, options: SessionOptions) -> Opened | None:
        """Call when a compile starts, and pass the result to `reserve`. None if private."""
        name = options.session
        if name is None:
            return None

        def step(roster: Roster) -> tuple[Opened, str, str | None]:
            session = roster.find(name)
            space = session.header.space if session else options.space
            if self._witness:
                self._witness.check(roster.epoch, name, space)
            return roster.open(name, options), roster.epoch, space

        opened, epoch, space = self._run(step)
        if self._witness:
            self._witness.note(epoch, name, space)
        return opened

    def reserve(
        self, options: SessionOptions, requests: Requests, *, opened: Opened | None = None
    ) -> Grant:
        """Grants all that one compile asks for, or raises and changes nothing."""
        if options.session is None:
            return reserve_private(options, requests)
        return self.reserve_ranks(options, [options.rank], requests, opened=opened)[0]

    def reserve_ranks(
        self,
        options: SessionOptions,
        ranks: Sequence[int | None],
        requests: Requests,
        *,
        opened: Opened | None = None,
    ) -> list[Grant]:
        """As `reserve` in a named session for each rank in turn, but all in one commit."""

        def step(roster: Roster, session: Session) -> list[Grant]:
            grants: list[Grant] = []
            is_settled = False
            for rank in ranks:
                # Ranks that disagree may also ask for what does not fit, and this is the cause.
                own = options.model_copy(update={"rank": rank})
                record = agreed_record(session, own, requests.broadcasts)
                # Once the requests have left every name as it was, they would do the same again.
                if not is_settled:
                    before = dict(session.names)
                    with fitting(requests.arena, options.limit):
                        entries = _allocate(roster, session, requests, options.graph)
                    grant, is_settled = grant_of(session, entries), session.names == before
                    broadcasts = granted_broadcasts(requests, grant)
                    session.add_listing(requests, grant)
                session.graphs[options.graph] = record._replace(broadcasts=broadcasts)
                grants.append(grant)
            return grants

        return self._in_session(options, opened, step)

    def assign(self, options: SessionOptions, request: Request) -> tuple[int, Memory]:
        """One request outside any compile. Its desc becomes current even if its key exists."""
        requests = Requests.of([request])

        def step(roster: Roster, session: Session) -> tuple[int, Memory]:
            entries = _allocate(roster, session, requests, options.graph, make_current=True)
            session.add_listing(requests, grant_of(session, entries))
            return entries[0].address, entries[0].memory

        return self._in_session(options, None, step)

    def query(self, session: str, read: Callable[[Session], Result]) -> Result:
        """What `read` finds in one state of the session. One that does not exist is empty.

        For example `query("run-7", Session.variables)`. It does not count as a use.
        """

        def step(roster: Roster) -> Result:
            if self._witness:
                self._witness.check(roster.epoch, session)
            return read(roster.find(session) or Session(session, SessionHeader(""), Table("")))

        return self._run(step, write=False)

    def update(self, options: SessionOptions, edit: Callable[[Session], Result]) -> Result:
        """Keeps all that `edit` does to the session, or nothing. It may be called again."""
        return self._in_session(options, None, lambda _, session: edit(session))

    def sessions(self) -> list[SessionSummary]:
        """In order of name."""
        return self._run(_summaries, write=False)

    def close(self, session: str) -> bool:
        """Frees what the session alone holds and drops its records. False if there was none."""
        closed = self._close(session, idle=0)
        if self._witness:
            self._witness.forget(lambda note: note.sighting.session == session)
        return closed

    def prune(self, idle: float) -> list[str]:
        """Closes the sessions that have been idle for this many seconds, and names them."""
        epoch, summaries = self._run(lambda roster: (roster.epoch, _summaries(roster)), write=False)
        closed = [s.name for s in summaries if s.idle_seconds >= idle and self._close(s.name, idle)]
        if self._witness:
            live, before = {s.name for s in summaries}.difference(closed), time.time() - idle
            self._witness.forget(
                lambda note: (
                    note.time <= before
                    and not (note.epoch == epoch and note.sighting.session in live)
                )
            )
        return closed

    def _close(self, name: str, idle: float) -> bool:
        target: SessionHeader | None = None

        def step(roster: Roster) -> bool:
            nonlocal target
            header = roster.headers[name]
            # After a lost reply, the name may already belong to a new session, which must stay.
            if header is None or (target and header.life != target.life):
                return bool(target and target.ranges)
            if idle and (use := roster.uses[name]) and roster.now - use.time < idle * 1000:
                return False
            target = header
            roster.close(name)
            return header.ranges is not None

        return self._run(step)

    def _in_session(
        self,
        options: SessionOptions,
        opened: Opened | None,
        work: Callable[[Roster, Session], Result],
    ) -> Result:
        name = options.session
        if name is None:
            raise InputError("a private session is not stored: name the session to change")

        def step(roster: Roster) -> tuple[Result, str, str | None]:
            session = roster.enter(name, options, opened)
            if self._witness:
                self._witness.check(roster.epoch, name, session.header.space)
            return work(roster, session), roster.epoch, session.header.space

        result, epoch, space = self._run(step)
        if self._witness:
            self._witness.note(epoch, name, space)
        return result

    def _run(self, work: Callable[[Roster], Result], *, write: bool = True) -> Result:
        """Runs `work` on a state in which no session is past its time to live."""

        @collector_paused()
        def step(snapshot: Snapshot, change: Change) -> tuple[Result] | None:
            if snapshot.overdue is not None:
                return None
            roster = Roster(snapshot, change)
            result = work(roster)
            if write:
                roster.save()
            return (result,)

        while (outcome := self._store.run(step, write=write)) is None:
            self._store.run(_expire, write=True)
        return outcome[0]


def _expire(snapshot: Snapshot, change: Change) -> None:
    roster = Roster(snapshot, change)
    roster.expire()
    roster.save()


def _allocate(
    roster: Roster, session: Session, requests: Requests, graph: str, *, make_current: bool = False
) -> list[Entry]:
    header = session.header
    around = Surroundings(lambda: roster.space_of(header), lambda: roster.donor_of(header))
    try:
        return allocate(session, around, requests, graph, make_current=make_current)
    except NoRoomError as error:
        raise error.explained(session, requests, roster.headers.everything()) from None


def _summaries(roster: Roster) -> list[SessionSummary]:
    uses = roster.uses.everything()
    return [
        SessionSummary(
            name,
            header.space,
            header.share_from[0] if header.share_from else None,
            header.graphs,
            header.usage.blocks,
            header.usage.hbm,
            header.usage.rdma,
            uses[name].time / 1000,
            max(roster.now - uses[name].time, 0) / 1000,
            header.ttl,
        )
        for name, header in sorted(roster.headers.everything().items())
        if header.ranges and name in uses
    ]
