"""Building the library of one exported program. Only a build process imports this."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from torch.fx import GraphModule

from graphpool.frontends.torch import machine, settings
from graphpool.frontends.torch.emitting import fake_inputs, to_graph
from graphpool.frontends.torch.exported.graphs import decode_program
from graphpool.frontends.torch.exported.messages import (
    OWN_CONSTANTS_FILE,
    SLOT,
    Build,
    Payload,
    slot,
)
from graphpool.frontends.torch.private import aot, cpp, inductor, ops, symbols
from graphpool.frontends.torch.program import TensorType
from graphpool.graphcore.errors import CompileError, InputError
from graphpool.scheduler.targets import Output

_DEFAULTS = settings.global_state()
"""Taken before any unit of `torch.compile` has changed it in this process."""


def build(blob: bytes, folder: Path) -> Output:
    payload = Payload.decode(blob)
    program = decode_program(payload.program)
    if payload.gpu:
        machine.use_gpu(payload.gpu, 0)
    first_weight = len(program.inputs) - len(payload.parameters)
    numbers = {f"weight{number}": number for number in range(len(payload.parameters))}
    names = {name: slot(number, payload.name_bytes) for name, number in numbers.items()}
    specs = [slot(side, payload.spec_bytes) for side in ("inputs", "outputs")]

    def check(effects: aot.Effects) -> None:
        if effects.output_count != len(program.body.outputs):
            raise InputError("it writes to a parameter, which a package cannot: make that a buffer")
        if any(numbers.get(name) in payload.overlapping for name in effects.written):
            raise InputError("it writes to a buffer that overlaps another: clone one of the two")

    with (
        settings.applied(_DEFAULTS),
        cpp.vectors_checked_by(machine.compiler_takes),
        inductor.empty_caches(),
        ops.leaving_vmaps(),
    ):
        with symbols.new_compile():
            dims = [aot.new_dim(number, *dim) for number, dim in enumerate(payload.dims)]
            inputs = fake_inputs(program, dims)[len(dims) :][:first_weight]
        module = to_graph(program)
        _hold_weights(module, program.inputs[first_weight:], payload.parameters)
        library = aot.build_library(module, inputs, dims, names, specs, check)
        for file in library.other_files:
            shutil.copyfile(file, folder / file.name)
    if {b"inputs", b"outputs"} - set(SLOT.findall(library.code)):
        raise CompileError("the library has no room for the names of its inputs and outputs")
    (folder / library.path.name).write_bytes(library.code)
    (folder / OWN_CONSTANTS_FILE).write_bytes(b"".join(item.content for item in library.constants))
    record = Build(
        library=library.path.name,
        files=tuple(sorted({file.name for file in library.other_files})),
        constants=tuple((numbers.get(item.buffer or ""), item.size) for item in library.constants),
        trailer=library.trailer,
        calls=library.calls,
    )
    return Output(record.encode(), [record.library, OWN_CONSTANTS_FILE, *record.files])


def _hold_weights(
    module: GraphModule, types: Sequence[TensorType], parameters: Sequence[bool]
) -> None:
    """The last inputs become tensors of the module's own, whose memory is never filled in."""
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    weights = zip(inputs[len(inputs) - len(types) :], types, parameters, strict=True)
    first_op = inputs[-1].next if inputs else None
    for number, (node, type_, is_parameter) in enumerate(weights):
        name = f"weight{number}"
        value = torch.empty_strided(
            type_.shape, type_.strides, dtype=type_.dtype, device=type_.device
        )
        if is_parameter:
            module.register_parameter(name, torch.nn.Parameter(value, requires_grad=False))
        else:
            module.register_buffer(name, value)
        with graph.inserting_before(first_op):
            node.replace_all_uses_with(graph.get_attr(name))
        graph.erase_node(node)
    module.recompile()
