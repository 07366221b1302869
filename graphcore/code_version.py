"""The version of the code that decides a compile's result. It is part of every cache key."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from blake3 import blake3

_DECIDING_FOLDERS = ("graphcore", "proto", "scheduler")


@cache
def code_version() -> str:
    """A digest of our source and of ONNX's release, whose inference we fall back on.

    It reads files and imports nothing, so a submitter can tell it with no pass code loaded.
    """
    package = _folder_of("graphpool")
    sources = [path for name in _DECIDING_FOLDERS for path in (package / name).rglob("*.py")]
    hasher = blake3()
    for path in sorted(sources, key=Path.as_posix):
        hasher.update(path.relative_to(package).as_posix().encode() + b"\0")
        hasher.update(path.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    for release in sorted(_folder_of("onnx").parent.glob("onnx-*.dist-info")):
        hasher.update(release.name.encode())
    return hasher.hexdigest(16)


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"graphpool needs the package {package}", name=package)
    return Path(spec.origin).parent
