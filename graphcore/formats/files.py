"""Writing files so that they appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from graphpool.graphcore.errors import InputError

_STREAMS = {Path("/dev/stdout"): 1, Path("/dev/stderr"): 2}
_STREAMS |= {Path(f"/dev/fd/{number}"): number for number in _STREAMS.values()}


class OutputFiles:
    """Files written beside their targets, and put in place together if the block ends well."""

    def __init__(self) -> None:
        self._staged: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            for target, staged in self._staged.items() if error is None else ():
                with _blamed_on(target):
                    staged.replace(target)
        finally:
            for staged in self._staged.values():
                staged.unlink(missing_ok=True)

    def write(self, target: Path, content: bytes) -> None:
        with self.open(target) as stream:
            stream.write(content)

    @contextmanager
    def open(self, target: Path) -> Iterator[BinaryIO]:
        with _blamed_on(target):
            if target in _STREAMS:
                # Redirected, it looks like a plain file, but what else is printed must follow on.
                with os.fdopen(os.dup(_STREAMS[target]), "wb") as stream:
                    yield stream
                return
            if target.exists() and not target.is_file():
                # A pipe or a device must not be replaced.
                with target.open("wb") as stream:
                    yield stream
                return
            if any(target.absolute() == other.absolute() for other in self._staged):
                raise InputError(f"two outputs would both be written to {target}")
            target.parent.mkdir(parents=True, exist_ok=True)
            staged = target.with_name(f".graphpool-{secrets.token_hex(8)}.tmp")
            with staged.open("xb") as stream:
                self._staged[target] = staged
                yield stream


@contextmanager
def _blamed_on(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from error
