"""A writer as a process: `writer FILE FIRST LAST [STEP]`.

With STEP, it says so and waits to be killed when it comes to that step of its work.
"""

import itertools
import os
import signal
import sys
from functools import partial
from pathlib import Path

from graphpool.graphcore.formats.weights_file import Block, Owner, add_blocks

OWNER = Owner("run", "life", None, 4096)
LENGTH = 1 << 15


def content(number):
    return bytes([number + 1]) * LENGTH


def blocks(numbers, on_step=lambda: None):
    def chunks(number):
        yield content(number)[: LENGTH // 2]
        on_step()
        yield content(number)[LENGTH // 2 :]

    return [Block(f"w{n}", n * 2 * LENGTH, LENGTH, partial(chunks, n)) for n in numbers]


def main(path, first, last, fatal_step=None):
    steps = itertools.count()

    def step():
        if str(next(steps)) == fatal_step:
            print("waiting", flush=True)
            signal.pause()

    def stepping(call):
        return lambda *arguments: (step(), call(*arguments))[1]

    os.fsync, os.replace = stepping(os.fsync), stepping(os.replace)
    if fatal_step is None:
        print("ready", flush=True)
        sys.stdin.read()
    add_blocks(Path(path), OWNER, blocks(range(int(first), int(last)), step), False)


if __name__ == "__main__":
    main(*sys.argv[1:])
