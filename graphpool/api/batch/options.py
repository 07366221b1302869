"""What can be said of one model of a batch, and how the layers that say it combine."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from graphpool.api.options import CompileOptions, names_in
from graphpool.api.result import FileName
from graphpool.graphcore.formats.source import ModelFormat


class BatchOptions(CompileOptions, total=False):
    """Those of a compile, and of `Result.save`."""

    plan: FileName | None
    """For every model: `out/plan.json` gives `out/bert.onnx.plan.json` and so on."""
    report: FileName | None
    external_data: bool
    weights_file: FileName | None


SAVING = tuple(
    name for name in BatchOptions.__annotations__ if name not in CompileOptions.__annotations__
)
PER_MODEL_FILES = ("plan", "report")

_SIZES = ("dims", "max_dims", "shapes")
_UNSUITED: dict[ModelFormat, tuple[str, ...]] = {
    "onnx": (),
    "ge": ("opset", "weights_file", "feeds", *_SIZES),
    "tensorflow": ("opset", "weights_file", "feeds", "dims"),
}


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Sizes are merged name by name."""
    merged: dict[str, Any] = {}
    for layer in layers:
        sizes = {name: {**merged.get(name, {}), **layer[name]} for name in _SIZES if name in layer}
        merged |= {**layer, **sizes}
    return merged


def suited_to(kind: ModelFormat, shared: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a whole batch, without those that mean nothing to this format."""
    options = {name: value for name, value in shared.items() if name not in _UNSUITED[kind]}
    if kind != "onnx" and options.get("verify"):
        options["verify_plan"] = True  # It cannot be run, but its plan can be audited.
    return options


def names_used(options: Mapping[str, Any]) -> Iterator[str]:
    """The dims, inputs and nodes that the options refer to."""
    for option in _SIZES:
        yield from options.get(option, ())
    yield from names_in(options.get("keep", ()))


def without_name(options: Mapping[str, Any], name: str) -> dict[str, Any]:
    rest = dict(options)
    for option in _SIZES:
        if option in rest:
            rest[option] = {key: size for key, size in rest[option].items() if key != name}
    rest["keep"] = [kept for kept in names_in(rest.get("keep", ())) if kept != name]
    return rest


def file_of_model(pattern: FileName, name: str) -> Path:
    return Path(pattern).parent / f"{name}.{Path(pattern).name}"
