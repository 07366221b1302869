"""The `misses` of a report: each piece that had to be built, taken apart for the history."""

import re
from collections.abc import Sequence
from typing import Any

from graphpool.frontends.torch import allowed, history
from graphpool.frontends.torch.pieces import Piece
from graphpool.frontends.torch.private import config
from graphpool.frontends.torch.program import Body, TensorType
from graphpool.frontends.torch.settings import Settings
from graphpool.proto.framing import digest
from graphpool.proto.targets import Unit


def explain_misses(built: Sequence[tuple[int, Piece, Unit]], settings: Settings) -> list[Any]:
    """The `misses` of a report, from each built unit's number, a piece and the unit."""
    causes = history.causes_of([_fingerprint(piece, unit, settings) for _, piece, unit in built])
    return [
        {"unit": number, "causes": list(why), "why": "; ".join(why.values())}
        for (number, *_), why in zip(built, causes, strict=True)
    ]


def _fingerprint(piece: Piece, unit: Unit, settings: Settings) -> history.Fingerprint:
    body = piece.program.body
    state = settings.model_dump(mode="json", exclude={"flags", "options"}) | settings.flags
    changed = {
        name: value
        for name, value in settings.options.items()
        if value != config.initial_option(name)
    }
    return history.Fingerprint(
        key=unit.key,
        ops=_digest(_targets(body)),
        body=_digest([_targets(body), _arguments(body)]),
        inputs=list(map(_type_text, piece.program.inputs)),
        options=state | changed,
        requirements=history.by_name(unit.requirements),
    )


def _targets(body: Body) -> list[Any]:
    return [
        (allowed.name_of(op.target), [_targets(arg) for arg in op.args if isinstance(arg, Body)])
        for op in body.ops
    ]


def _arguments(body: Body) -> list[Any]:
    return [
        ([_arguments(arg) if isinstance(arg, Body) else arg for arg in op.args], op.kwargs, op.mode)
        for op in body.ops
    ]


def _type_text(tensor: TensorType) -> str:
    shape, strides = (
        [size if isinstance(size, int) else "?" for size in sizes]
        for sizes in (tensor.shape, tensor.strides)
    )
    gradient = " with a gradient" * tensor.requires_grad
    return f"{tensor.dtype}{shape} with strides {strides}{gradient}".replace("'", "")


def _digest(value: object) -> str:
    """A function's text has its address, which differs from one process to the next."""
    return digest(re.sub(r" at 0x\w+", "", repr(value)).encode())[:24]
