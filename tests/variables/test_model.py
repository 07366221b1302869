"""Random histories against a model that keeps everything in plain dicts and searches naively."""

import copy
import random
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from graphpool.graphcore.errors import ReservationError
from graphpool.proto.variables import Requests, SessionOptions
from graphpool.scheduler.variables import VarManager, free_list, reserve_private
from graphpool.scheduler.variables.records import FreeIndex
from graphpool.scheduler.variables.rows import Rows, Table
from tests.variables.helpers import BASE, RDMA_BASE, at, variable

LIMIT = 24_000
BASES = {"hbm": BASE, "rdma": RDMA_BASE}
SPACES = {"a": "d", "b": "d", "c": "d", "d": "d", "elsewhere": "e", "alone": None}


class RefusedError(Exception):
    pass


@dataclass
class ModelSession:
    space: object
    donor: object = None
    entries: dict = field(default_factory=dict)
    current: dict = field(default_factory=dict)
    contents: dict = field(default_factory=dict)
    held: set = field(default_factory=set)


@dataclass
class Model:
    sessions: dict = field(default_factory=dict)
    blocks: dict = field(default_factory=dict)
    """By (space, address): step, memory, twin key and size."""

    def reserve(self, name, share_from, requests):
        if name not in self.sessions:
            session = ModelSession(SPACES[name] or ("private", name), share_from)
            if share_from and getattr(self.sessions.get(share_from), "space", 0) != session.space:
                raise RefusedError
            self.sessions[name] = session
        return tuple(self.one(self.sessions[name], request) for request in requests)

    def one(self, session, request):
        content = {"variable": "variable", "constant": request.digest}.get(request.kind)
        if content and session.contents.setdefault(request.name, content) != content:
            request = request._replace(name=f"{request.name}#{content}")
        key = request.name, request.dtype
        if key not in session.entries:
            address = self.place(session, request)
            session.entries[key] = session.current[request.name] = address, request
            session.held.add((session.space, address))
        return self.fitting(session.entries[key], request)

    def fitting(self, entry, request):
        if request.size > entry[1].size:
            raise RefusedError
        return entry[0]

    def place(self, session, request):
        if session.donor and request.kind == "variable":
            entry = self.sessions[session.donor].entries.get((request.name, request.dtype))
            if entry and entry[1].kind == "variable":
                return self.fitting(entry, request)
        current = session.current.get(request.name)
        if current and request.size <= current[1].size:
            return current[0]
        key = request.kind == "constant" and (request.digest, request.dtype.bits, request.memory)
        blocks = sorted((a, *b) for (space, a), b in self.blocks.items() if space == session.space)
        for address, _, _, twin_key, size in blocks:
            if key and key == twin_key:
                if not current and request.size <= size:
                    return address
                key = False
        step = (request.size + 511) // 512 * 512 + (1024 if request.memory == "hbm" else 0)
        free = BASES[request.memory]
        for address, other_step, memory, *_ in blocks:
            if memory == request.memory and address < free + step:
                free = address + other_step
        if free + step > BASES[request.memory] + LIMIT:
            raise RefusedError
        self.blocks[session.space, free] = step, request.memory, key, request.size
        return free

    def close(self, name):
        existed = self.sessions.pop(name, None) is not None
        for session in self.sessions.values():
            session.donor = None if session.donor == name else session.donor
        held = set().union(*(session.held for session in self.sessions.values()))
        self.blocks = {place: block for place, block in self.blocks.items() if place in held}
        return existed

    def summaries(self):
        def total(session, memory):
            return sum(self.blocks[at][0] for at in session.held if self.blocks[at][1] == memory)

        return [
            (name, len(session.held), total(session, "hbm"), total(session, "rdma"))
            for name, session in sorted(self.sessions.items())
        ]


def random_requests(chance):
    def one():
        number = chance.randrange(10)
        kind = chance.choice(["variable"] * 3 + ["constant"] * 2 + ["placeholder"])
        return variable(
            f"v{number}",
            chance.choice([40, 200, 700]) if chance.random() < 0.15 else 20 + 100 * (number % 4),
            dtype=chance.choice(["float32"] * 4 + ["int32", "float16"]),
            kind=kind,
            memory=chance.choice(["hbm"] * 5 + ["rdma"]),
            digest=chance.choice("xy") if kind == "constant" else "",
        )

    return [one() for _ in range(chance.randrange(6))]


sessions = st.sampled_from(list(SPACES))
request_lists = st.integers(0, 2**32).map(lambda seed: random_requests(random.Random(seed)))


class History(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.manager, self.model = VarManager(store), Model()
        self.closings = dict.fromkeys(SPACES, 0)
        self.under_way, self.last = [], None

    def attempt(self, name, requests, share_from=None, opened=None):
        options = at(name, space=SPACES[name], share_from=share_from, limit=LIMIT, rdma_limit=LIMIT)
        model = copy.deepcopy(self.model)
        try:
            expected = model.reserve(name, share_from, requests)
        except RefusedError:
            with pytest.raises(ReservationError):
                self.manager.reserve(options, Requests.of(requests), opened=opened)
            return
        grant = self.manager.reserve(options, Requests.of(requests), opened=opened)
        assert grant.addresses == expected
        self.model, self.last = model, (options, requests, grant)

    @rule(name=sessions, requests=request_lists)
    def reserve(self, name, requests):
        self.attempt(name, requests)

    @precondition(lambda self: 0 < len(self.model.sessions) < len(SPACES))
    @rule(data=st.data(), requests=request_lists)
    def share(self, data, requests):
        donor = data.draw(st.sampled_from(sorted(self.model.sessions)))
        name = data.draw(st.sampled_from([n for n in SPACES if n not in self.model.sessions]))
        known = [request for _, request in self.model.sessions[donor].entries.values()]
        if SPACES[name]:
            self.attempt(name, known[::2] + requests, share_from=donor)

    @rule(name=sessions)
    def open(self, name):
        self.under_way.append((name, self.closings[name], self.manager.open(at(name))))

    @precondition(lambda self: self.under_way)
    @rule(requests=request_lists)
    def finish(self, requests):
        name, closings, opened = self.under_way.pop(0)
        if closings == self.closings[name]:
            self.attempt(name, requests, opened=opened)
            return
        with pytest.raises(ReservationError, match="was closed"):
            self.manager.reserve(at(name), Requests.of(requests), opened=opened)

    @precondition(lambda self: self.last)
    @rule()
    def repeat(self):
        options, requests, grant = self.last
        assert self.manager.reserve(options, Requests.of(requests)) == grant

    @rule(name=sessions)
    def close(self, name):
        assert self.manager.close(name) == self.model.close(name)
        self.closings[name] += 1
        if self.last and self.last[0].session == name:
            self.last = None

    @invariant()
    def sessions_hold_what_the_model_says(self):
        held = [(s.name, s.blocks, s.hbm_bytes, s.rdma_bytes) for s in self.manager.sessions()]
        assert held == self.model.summaries()


@pytest.mark.parametrize("histories", [6, pytest.param(80, marks=pytest.mark.slow)])
def test_histories_match_the_model(new_store, monkeypatch, histories):
    monkeypatch.setattr(free_list, "PAGE_HOLES", 2)
    run_state_machine_as_test(
        lambda: History(new_store()),
        settings=settings(
            max_examples=histories,
            stateful_step_count=50,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )


def test_a_private_compile_gets_what_a_new_session_would():
    outcomes = set()
    for seed in range(2000):
        chance = random.Random(seed)
        requests = random_requests(chance) + random_requests(chance) + random_requests(chance)
        requests *= chance.choice([1, 1, 2])
        options = SessionOptions(limit=LIMIT, rdma_limit=LIMIT)
        try:
            expected = Model().reserve("alone", None, requests)
        except RefusedError:
            with pytest.raises(ReservationError):
                reserve_private(options, Requests.of(requests))
            outcomes.add("refused")
        else:
            grant = reserve_private(options, Requests.of(requests))
            assert grant.addresses == expected, seed
            assert grant.memories == tuple("rdma" if a >= RDMA_BASE else "hbm" for a in expected)
            outcomes.add("granted")
    assert outcomes == {"granted", "refused"}


@pytest.mark.parametrize("page_holes", [1, 3, 128])
def test_the_free_list_matches_a_map_of_bytes(monkeypatch, page_holes):
    monkeypatch.setattr(free_list, "PAGE_HOLES", page_holes)
    chance, memory, taken = random.Random(page_holes), bytearray(20_000), []
    index, pages = FreeIndex(), Rows(Table(""), b"p", tuple)
    for _ in range(400):
        free = free_list.FreeList("hbm", index, pages)
        if chance.random() < 0.55:
            for length in chance.choices(range(1, 9), k=chance.randrange(20)):
                offset = memory.find(bytes(length))
                assert free.take(length) == offset
                memory[offset : offset + length] = b"x" * length
                taken.append((offset, length))
        else:
            chance.shuffle(taken)
            released = [taken.pop() for _ in range(min(chance.randrange(22), len(taken)))]
            free.release(released)
            for offset, length in released:
                memory[offset : offset + length] = bytes(length)
        index = free.index()
        assert (index.cursor, index.held) == (memory.rfind(b"x") + 1, memory.count(b"x"))
        assert sorted(start for _, start in pages.everything()) == list(index.starts)
    free = free_list.FreeList("hbm", index, pages)
    free.release(taken)
    assert (free.index(), pages.everything()) == (FreeIndex(), {})
