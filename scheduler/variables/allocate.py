"""Allocation: from views of a session and its space and a list of requests, to edits of the views.

It knows no store and no clock, so the same state and requests always give the same addresses.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphpool.graphcore.errors import ReservationError
from graphpool.graphcore.ir.dtypes import DType
from graphpool.proto.variables import Form, Memory, Requests, VarDesc
from graphpool.scheduler.variables.records import Block, Entry, Name, TwinKey
from graphpool.scheduler.variables.session import UNKNOWN, Session
from graphpool.scheduler.variables.space import Space, step_of

_STRINGS = (DType.STRING, DType.STRING_REF)


class Surroundings(NamedTuple):
    """What lies outside the session. A repeated reservation asks for none of it."""

    space: Callable[[], Space]
    donor: Callable[[], Session | None]
    """The session that this one shares from."""


class NoRoomError(ReservationError):
    """A reservation does not fit. The manager, which sees all sessions, adds who has the rest."""

    def __init__(self, message: str, memory: Memory) -> None:
        super().__init__(message)
        self.memory = memory


def allocate(
    session: Session,
    around: Surroundings,
    requests: Requests,
    graph: str,
    *,
    make_current: bool = False,
) -> list[Entry]:
    """The entry of each request. With `make_current`, even a key that exists is assigned."""
    session.set_aliases(requests.aliases)
    sources = [source for _, source in requests.sources]
    roads = [name for name, _ in requests.roads]
    session.fetch([*requests.names, *sources, *roads, *requests.changed])

    entries: list[Entry] = []
    assigned: set[int] = set()
    allocator: _Allocator | None = None
    names, forms = session.names, requests.forms
    for index, (name, form_index) in enumerate(
        zip(requests.names, requests.form_indexes, strict=True)
    ):
        form, known = forms[form_index], names.get(name) or UNKNOWN
        if known.alias_of is not None:
            name, known = session.resolve(name)
        entry = None if known is UNKNOWN else known.entry(form.desc)
        if entry is None:
            allocator = allocator or _Allocator(session, around, requests)
            entry = allocator.place(index, known, form)
            assigned.add(index)
            first = graph if known.allocated_by is None else known.allocated_by
            names[name] = Name(form.desc, (*known.entries, entry), first, *known[3:])
        else:
            _check_fit(requests, index, form.desc, entry, session)
            if make_current and _layout(known.current) != _layout(form.desc):
                names[name] = known._replace(current=form.desc)
        entries.append(entry)
    if allocator:
        allocator.finish()

    # Linked last, so that a source may come later in the graph than its copy.
    for index, source in requests.sources:
        if index in assigned and forms[requests.form_indexes[index]].kind == "variable":
            _link(session, requests.names[index], source)
    for name, steps in requests.roads:
        session.set_road(name, steps)
    for name in requests.changed:
        session.set_changed_by(name, graph)
    return entries


class _Allocator:
    """Finds a block for each key that has no entry."""

    def __init__(self, session: Session, around: Surroundings, requests: Requests) -> None:
        self._session, self._requests = session, requests
        self._space, self._donor = around.space(), around.donor()
        self._files = {index: (location, offset) for index, location, offset in requests.files}
        self._gained: list[Block] = []
        self._overflow: tuple[int, Block] | None = None
        self._prefetch()

    def place(self, index: int, known: Name, form: Form) -> Entry:
        desc, kind, memory = form
        if self._donor and (shared := self._from_donor(self._donor, index, form)):
            return shared
        current = known.current
        # A current desc can be larger than its entry's after `set_address`, so check both.
        if (
            current
            and (entry := known.entry(current))
            and desc.size <= min(current.size, entry.desc.size)
        ):
            return Entry(desc, entry.address, entry.memory, kind)
        if kind == "constant" and (key := self._twin_key(index, form)):
            return Entry(desc, self._constant(index, form, key, current is None), memory, kind)
        if kind == "file_constant" and index in self._files:
            file = (*self._files[index], desc.size)
            first = self._session.files[file]
            if first and current is None:
                return Entry(desc, *first, kind)
            address = self._new_block(index, form, None)
            self._session.files[file] = first or (address, memory)
            return Entry(desc, address, memory, kind)
        return Entry(desc, self._new_block(index, form, None), memory, kind)

    def finish(self) -> None:
        if self._overflow:
            raise self._no_room(*self._overflow)
        self._session.add_usage(self._gained)

    def _from_donor(self, donor: Session, index: int, form: Form) -> Entry | None:
        entry = donor.resolve(self._requests.names[index])[1].entry(form.desc)
        if not (entry and form.kind == entry.kind == "variable"):
            return None
        if (block := donor.blocks[entry.address]) is None:
            return None
        _check_fit(self._requests, index, form.desc, entry, donor)
        self._hold(entry.address, block)
        return entry._replace(desc=form.desc)

    def _twin_key(self, index: int, form: Form) -> TwinKey | None:
        digest, dtype = self._requests.digests[index], form.desc.dtype
        if form.kind != "constant" or not digest or dtype in _STRINGS:
            return None
        return form.memory, dtype.bits, digest

    def _constant(self, index: int, form: Form, key: TwinKey, may_share: bool) -> int:
        twin = self._space.twins.get(key)
        if twin is None:
            address = self._new_block(index, form, key)
            self._space.twins[key] = address, form.desc.size
            return address
        address, size = twin
        # One value may fill tensors of different sizes, so equal bytes do not prove a fit.
        if not may_share or form.desc.size > size:
            return self._new_block(index, form, None)
        self._hold(address, Block(step_of(size, form.memory), form.memory, False, key))
        return address

    def _new_block(self, index: int, form: Form, twin_key: TwinKey | None) -> int:
        desc, kind, memory = form
        step = step_of(desc.size, memory)
        block = Block(step, memory, kind == "placeholder", twin_key)
        base, limit = self._space.extents[memory]
        offset = self._space.free[memory].take(step)
        # Carry on past the limit, to learn how much the whole compile needs.
        if offset + step > limit and self._overflow is None:
            self._overflow = index, block
        self._session.blocks[base + offset] = block
        self._gained.append(block)
        return base + offset

    def _hold(self, address: int, block: Block) -> None:
        if self._session.blocks[address] is None:
            self._session.blocks[address] = block
            self._gained.append(block)
            self._space.share(address)

    def _prefetch(self) -> None:
        """Loads all that `place` will read, so that round trips do not grow with the requests."""
        requests, session, space, donor = self._requests, self._session, self._space, self._donor
        forms: Sequence[Form] = [requests.forms[index] for index in requests.form_indexes]
        session.files.fetch((*file, forms[index].desc.size) for index, file in self._files.items())
        keys = (self._twin_key(i, forms[i]) for i, digest in enumerate(requests.digests) if digest)
        space.twins.fetch(filter(None, keys))
        addresses = [twin[0] for twin in space.twins.values() if twin]
        if donor:
            pairs = zip(requests.names, forms, strict=True)
            donor.fetch([name for name, form in pairs if form.kind == "variable"])
            offered = [entry.address for n in donor.names.values() if n for entry in n.entries]
            donor.blocks.fetch(offered)
            addresses += offered
        session.blocks.fetch(addresses)
        space.sharers.fetch(addresses)

    def _no_room(self, index: int, block: Block) -> NoRoomError:
        memory, space = block.memory, self._space
        before, (_, limit) = getattr(space.header, memory), space.extents[memory]
        longest = max((limit - before.cursor, *before.longest))
        return NoRoomError(
            f"no room for {_label(self._requests, index)!r}, which needs {block.step} bytes of "
            f"{memory.upper()}. The whole compile needs {space.free[memory].held - before.held} "
            f"bytes; {limit - before.held} of {limit} are free, at most {longest} in one piece",
            memory,
        )


def _check_fit(requests: Requests, index: int, desc: VarDesc, entry: Entry, owner: Session) -> None:
    if desc.size > entry.desc.size:
        where = "this graph" if owner.name is None else f"session {owner.name!r}"
        raise ReservationError(
            f"{_label(requests, index)!r} needs {desc.size} bytes as {desc.dtype} "
            f"{list(desc.shape)}, but {where} already has it as {list(entry.desc.shape)} in "
            f"{entry.desc.size} bytes: rename it, or compile in another session"
        )


def _link(session: Session, name: str, source: str) -> None:
    desc = session.current_desc(source)
    if desc is None:
        raise ReservationError(
            f"variable {name!r} is a copy of {source!r}, which neither this graph nor its session "
            "has: compile the graph that has it first, in the same session"
        )
    session.set_address(name, desc, *session.address(source, desc))


def _label(requests: Requests, index: int) -> str:
    return requests.labels[index] or requests.names[index]


def _layout(desc: VarDesc | None) -> object:
    return desc and (desc.format, desc.dtype, desc.shape)
