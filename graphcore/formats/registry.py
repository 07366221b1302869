"""Telling a model's format from its file name, and handing it to that format's reader."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphpool.graphcore.errors import InputError
from graphpool.graphcore.formats.source import ModelFormat, Source

_EXTENSIONS: dict[str, ModelFormat] = {".onnx": "onnx"}


def format_of(path: Path) -> ModelFormat:
    if path.suffix.lower() not in _EXTENSIONS:
        known = ", ".join(_EXTENSIONS)
        raise InputError(f"{path}: cannot tell the format from the name, which must end in {known}")
    return _EXTENSIONS[path.suffix.lower()]


def default_output(model: Path) -> Path:
    format_of(model)
    return model.with_name(f"{model.stem}.opt{model.suffix}")


def require_writable_as(kind: ModelFormat, output: Path) -> None:
    if format_of(output) != kind:
        raise InputError(f"{output}: a model is written in the family of formats that it came in")
    if output.is_dir():
        raise InputError(f"cannot write {output}: it is a folder")


def read_source(
    model: Any,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    keep: Iterable[str] = (),
) -> Source:
    """Read a model file or an `onnx.ModelProto`."""
    from graphpool.graphcore.formats.onnx.reader import read_model
    from graphpool.graphcore.formats.onnx.schema import pb

    if isinstance(model, str | os.PathLike):
        format_of(Path(model))
    elif not isinstance(model, pb.ModelProto):
        raise InputError(f"a model is a path or an onnx.ModelProto, not a {type(model).__name__}")
    return read_model(model, dims=dims, shapes=shapes, keep=keep)
