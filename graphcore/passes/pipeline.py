"""Choosing passes. A pipeline is written as text, such as `fold(max_growth=0),cse,dce`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import fields

from graphpool.graphcore.errors import InputError, unknown_name
from graphpool.graphcore.passes.base import Pass
from graphpool.graphcore.passes.common_subexpressions import CommonSubexpressions
from graphpool.graphcore.passes.dead_code import DeadCode
from graphpool.graphcore.passes.onnx.algebra import Algebra
from graphpool.graphcore.passes.onnx.branches import Branches
from graphpool.graphcore.passes.onnx.casts import Casts
from graphpool.graphcore.passes.onnx.constant_if import ConstantIf
from graphpool.graphcore.passes.onnx.fold import Fold
from graphpool.graphcore.passes.onnx.loops import Loops
from graphpool.graphcore.passes.onnx.no_ops import NoOps
from graphpool.graphcore.passes.onnx.sequences import Sequences
from graphpool.graphcore.passes.onnx.shapes import Shapes
from graphpool.graphcore.passes.onnx.slices import Slices
from graphpool.graphcore.passes.onnx.transposes import Transposes
from graphpool.graphcore.passes.onnx.views import Views

DEFAULT_PASSES: tuple[type[Pass], ...] = (
    DeadCode,
    Fold,
    NoOps,
    ConstantIf,
    Shapes,
    Casts,
    Views,
    Transposes,
    Slices,
    Sequences,
    Algebra,
    CommonSubexpressions,
    Branches,
    Loops,
)

_STEP = re.compile(r"\s*([\w.-]+)\s*(?:\(([^()]*)\))?\s*(?:,|$)")
_BOOLEANS = {"true": True, "false": False}


def known_passes() -> dict[str, type[Pass]]:
    return {item.name: item for item in DEFAULT_PASSES}


def choose_passes(text: str | None = None, skip: Iterable[str] = ()) -> list[Pass]:
    """The passes in `text`, by default all safe ones, less those named in `skip`."""
    chosen = [item() for item in DEFAULT_PASSES] if text is None else _parse(text)
    skipped = {_pass_named(name).name for name in skip}
    return [item for item in chosen if item.name not in skipped]


def pipeline_text(passes: Sequence[Pass]) -> str:
    """The canonical spelling, with every option, which `choose_passes` reads back."""
    return ",".join(
        f"{item.name}({options})" if (options := options_text(item)) else item.name
        for item in passes
    )


def options_text(item: Pass) -> str:
    return ",".join(f"{field.name}={getattr(item, field.name)}" for field in fields(item))


def _parse(text: str) -> list[Pass]:
    passes: dict[str, Pass] = {}
    position = 0
    while text[position:].strip():
        step = _STEP.match(text, position)
        if step is None:
            raise InputError(f"cannot read the passes {text!r}: write them like a,b(option=1)")
        item = _configured(_pass_named(step[1]), step[2] or "")
        passes[item.name] = item
        position = step.end()
    return list(passes.values())


def _pass_named(name: str) -> type[Pass]:
    known, name = known_passes(), name.strip().lower()
    if name not in known:
        raise unknown_name("pass", name, known)
    return known[name]


def _configured(kind: type[Pass], text: str) -> Pass:
    defaults = {field.name: field.default for field in fields(kind)}
    options = {}
    for setting in filter(str.strip, text.split(",")):
        name, _, value = (part.strip() for part in setting.partition("="))
        if name not in defaults:
            raise unknown_name(f"option of the pass {kind.name!r} called", name, defaults)
        wanted: type = type(defaults[name])
        try:
            options[name] = _BOOLEANS[value.lower()] if wanted is bool else wanted(value)
        except (KeyError, ValueError) as error:
            message = f"{kind.name}: {name} must be of type {wanted.__name__}, not {value!r}"
            raise InputError(message) from error
    return kind(**options)
