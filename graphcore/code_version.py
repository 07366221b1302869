"""The version of the code that decides a compile's result. It is part of every cache key.

It is read from files and nothing is imported, so a submitter can tell it with no pass code loaded.
"""

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from blake3 import blake3

from graphpool.graphcore.errors import InputError

_DECIDING_FOLDERS = ("graphcore", "proto", "scheduler")
_CODE_SUFFIXES = (".py", ".pyd", ".so")


@cache
def code_version() -> str:
    """A digest of our source and of ONNX's release, whose inference we fall back on."""
    (package,), (onnx,) = _places_of("graphpool"), _places_of("onnx")
    releases = sorted(release.name for release in onnx.parent.glob("onnx-*.dist-info"))
    return _digest((package / folder for folder in _DECIDING_FOLDERS), releases)


def source_digest(top_level_name: str) -> str:
    """A digest of the code of an installed package or module."""
    return _digest(_places_of(top_level_name), ())


def _digest(places: Iterable[Path], labels: Iterable[str]) -> str:
    hasher = blake3("\0".join(labels).encode())
    for place in places:
        files = [path for path in (place, *place.rglob("*")) if path.suffix in _CODE_SUFFIXES]
        for path in sorted(files, key=Path.as_posix):
            hasher.update(path.relative_to(place.parent).as_posix().encode() + b"\0")
            hasher.update(path.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    return hasher.hexdigest(16)


def _places_of(name: str) -> list[Path]:
    spec = find_spec(name)
    if spec is None:
        raise InputError(f"the Python package {name!r} is not installed")
    return [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
