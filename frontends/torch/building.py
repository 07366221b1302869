"""Building one unit, forward and backward. Only a build process imports this."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from graphpool.frontends.torch import codec, machine
from graphpool.frontends.torch.emitting import compile_apart
from graphpool.frontends.torch.libraries import Kernels
from graphpool.frontends.torch.messages import SAVED_FILE, Payload
from graphpool.frontends.torch.private import cpp, inductor
from graphpool.frontends.torch.settings import applied
from graphpool.scheduler.targets import Output

inductor.import_compiler()  # Build processes are forked from the one that imports this.


def build(blob: bytes, folder: Path, hints: Sequence[int]) -> Output:
    """`hints` are the submitter's GPU, if the unit needs one, and then values of the symbols. The
    code is tuned for those, and its guards hold for them."""
    payload, kernels = Payload.decode(blob), Kernels()
    program = codec.decode(payload.program)
    gpu = None
    if payload.gpu:
        # A rank that helps keeps to its own GPU.
        gpu, hints = machine.use_gpu(payload.gpu, hints[0]), hints[1:]
    with (
        applied(payload.settings),
        cpp.vectors_checked_by(machine.compiler_takes),
        inductor.empty_caches(),
    ):
        compiler = partial(inductor.compile_and_save, get=kernels.add)
        saved, guards = compile_apart(program, hints, compiler)
        (folder / SAVED_FILE).write_bytes(saved)
        record = kernels.build(folder, guards, gpu)
    return Output(record.encode(), [SAVED_FILE, *record.libraries])
