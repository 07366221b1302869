"""Crashes and races."""

import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from graphpool.graphcore.errors import ReservationError
from graphpool.graphcore.formats.weights_file import Block, add_blocks, index_path
from tests.support.environment import PROJECT
from tests.weights_file.writer import LENGTH, OWNER, blocks, content


def start(path, *arguments):
    command = [sys.executable, "-m", "tests.weights_file.writer", path, *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(list(map(str, command)), cwd=PROJECT, stdin=pipe, stdout=pipe)


def listed(path):
    """The numbers of the blocks in the index, all of which must be whole."""
    if not index_path(path).exists():
        return []
    offsets = [block["offset"] for block in json.loads(index_path(path).read_text())["blocks"]]
    data = path.read_bytes()
    for offset in offsets:
        assert data[offset : offset + LENGTH] == content(offset // (2 * LENGTH))
    return [offset // (2 * LENGTH) for offset in offsets]


def survives_a_kill(path, held, step):
    """False if the writer has fewer steps."""
    if held:
        add_blocks(path, OWNER, blocks(range(held)), False)
    with start(path, held, held + 2, step) as writer:
        is_waiting = bool(writer.stdout.readline())
        writer.kill()
    assert listed(path) in (list(range(held)), list(range(held + 2)))
    add_blocks(path, OWNER, blocks(range(4)), False)
    assert listed(path) == [0, 1, 2, 3]
    return is_waiting


def test_a_writer_is_killed_halfway_through_a_block(tmp_path):
    assert survives_a_kill(tmp_path / "w.bin", held=1, step=1)


@pytest.mark.slow
@pytest.mark.parametrize(("held", "steps"), [(0, 9), (2, 6)])
def test_a_writer_is_killed_at_each_step(tmp_path, held, steps):
    kills = (survives_a_kill(tmp_path / f"{n}.bin", held, n) for n in itertools.count())
    assert len(list(itertools.takewhile(bool, kills))) == steps


def test_processes_race_to_create_and_fill_a_file(tmp_path):
    path = tmp_path / "w.bin"
    with ExitStack() as stack:
        writers = [stack.enter_context(start(path, 20 * n, 20 * n + 40)) for n in range(3)]
        assert [writer.stdout.readline() for writer in writers] == [b"ready\n"] * 3
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait() for writer in writers] == [0] * 3
    assert listed(path) == list(range(80))


def test_threads_race(tmp_path):
    path = tmp_path / "w.bin"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: add_blocks(path, OWNER, blocks([0, n, n + 8]), False), range(8)))
    assert listed(path) == list(range(16))


def test_of_rivals_for_one_address_exactly_one_wins(tmp_path):
    def wins(number):
        try:
            add_blocks(
                tmp_path / "w", OWNER, [Block("w", 0, LENGTH, lambda: [content(number)])], False
            )
        except ReservationError:
            return False
        return True

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(wins, range(6)))
    assert outcomes.count(True) == 1
    assert (tmp_path / "w").read_bytes() == content(outcomes.index(True))


def test_a_block_that_would_reach_into_another_is_refused(tmp_path):
    path = tmp_path / "w.bin"
    add_blocks(path, OWNER, blocks([0]), False)
    with pytest.raises(ReservationError, match=r"'w0'.*'inside'"):
        add_blocks(path, OWNER, [*blocks([1]), Block("inside", 512, 1, lambda: [b"x"])], False)
    assert path.read_bytes() == content(0)
