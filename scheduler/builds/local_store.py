"""This host's artifacts: those that were built here, and copies of those from a pool.

`files/` has each file under its digest, and `entries/` has each unit's artifact under its key.
Whoever uses a result gets a folder of hard links in `open/`, which eviction cannot take away.
"""

import logging
import os
import secrets
import shutil
import stat
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from blake3 import blake3

from graphpool.graphcore.errors import BlobError, InputError
from graphpool.graphcore.quantities import parse_size
from graphpool.proto.targets import Artifact, ArtifactFile, Failure, StoredArtifact
from graphpool.scheduler.builds.signing import Keys, Signed

SIZE_VARIABLE = "GRAPHPOOL_ARTIFACTS_SIZE"
DEFAULT_BUDGET = "10GiB"

_CACHED = ("files", "entries", "failures")
_RECENT_SECONDS = 60
"""What is newer stays even past the budget, since other processes may be waiting for it."""
_ABANDONED_SECONDS = 2 * 86400
"""A folder in `open/` that is this old was left by a process that was killed."""
_READ_ONLY = stat.S_IRUSR | stat.S_IXUSR

ReadFile: TypeAlias = Callable[[ArtifactFile], Iterable[bytes]]

log = logging.getLogger(__name__)


class Built:
    """A unit's result, checked. Its files are in `folder` for as long as this object lives."""

    def __init__(self, artifact: Artifact, folder: Path) -> None:
        self.artifact = artifact
        self.folder = folder
        weakref.finalize(self, _remove_folder, folder, os.getpid())

    @property
    def record(self) -> bytes:
        return self.artifact.record


class DamagedFileError(BlobError):
    """A file of an artifact is missing, or is not what its digest says."""

    def __init__(self, file: ArtifactFile) -> None:
        super().__init__(f"its file {file.name!r} is missing or damaged")
        self.file = file


def artifacts_budget() -> int:
    return parse_size(os.environ.get(SIZE_VARIABLE) or DEFAULT_BUDGET)


def file_digest(path: Path) -> str:
    return blake3().update_mmap(path).hexdigest()


class LocalStore:
    """Safe to share between threads, processes and hosts. What was used longest ago goes first."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "artifacts"
        self._budget = artifacts_budget()

    def create(self) -> None:
        """Raises `OSError` if the home cannot be written."""
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        for part in ("", *_CACHED, "open"):
            (self.folder / part).mkdir(0o700, exist_ok=True)
        self.new_folder().rmdir()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder / "open"))

    def get(self, key: str, keys: Keys) -> Built | None:
        """A damaged result is a miss, and so is a copy whose signer is no longer trusted."""
        path, was_evicted = self.folder / "entries" / key, False
        try:
            if (artifact := self._trusted_artifact(key, keys)) is None:
                return None
            was_evicted = not self._has_files_of(artifact)
            built = self._open(artifact, None)
        except OSError:
            return None
        except BlobError as error:
            level = logging.INFO if was_evicted else logging.WARNING
            log.log(level, "dropped the local copy of unit %s: %s", key[:16], error)
            with suppress(OSError):
                path.unlink()
            return None
        with suppress(OSError):
            os.utime(path)
        return built

    def has(self, key: str, keys: Keys) -> bool:
        """Quick, since it reads none of the files. `get` may still find one damaged."""
        with suppress(OSError, BlobError):
            if artifact := self._trusted_artifact(key, keys):
                return self._has_files_of(artifact)
        return False

    def add(self, key: str, built: Built) -> None:
        """Keeps a result that was built here. A cache that cannot be written only costs time."""
        self._keep(built, StoredArtifact(key=key, artifact=built.artifact.encode()))

    def download(self, key: str, signed: Signed, read: ReadFile) -> Built:
        """`signed` has been verified. Files that are here already are not read again."""
        try:
            built = self._open(Artifact.decode(signed.artifact), read)
        except OSError as error:
            raise self.unwritable(error) from error
        self._keep(built, StoredArtifact(key=key, **signed._asdict()))
        return built

    def unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"cannot write to {self.folder}: {error.strerror}; free some space, or set "
            "GRAPHPOOL_HOME to another folder"
        )

    def failure(self, key: str) -> Failure | None:
        """How the latest build of this unit failed, if it did."""
        with suppress(OSError, BlobError):
            return Failure.decode((self.folder / "failures" / key).read_bytes())
        return None

    def add_failure(self, key: str, failure: Failure) -> None:
        with suppress(OSError), self._replacing(self.folder / "failures" / key) as staged:
            staged.write_bytes(failure.encode())

    def stats(self) -> dict[str, int]:
        entries = sum(1 for _ in self._listing("entries"))
        size = sum(status.st_size for _, status in self._listing(*_CACHED))
        return {"entries": entries, "bytes": size, "budget": self._budget}

    def clear(self) -> None:
        for path, _ in self._listing(*_CACHED):
            path.unlink(missing_ok=True)

    def _trusted_artifact(self, key: str, keys: Keys) -> Artifact | None:
        with (self.folder / "entries" / key).open("rb") as file:
            is_ours = os.fstat(file.fileno()).st_uid == os.geteuid()
            stored = StoredArtifact.decode(file.read())
        signed = Signed(stored.signer, stored.signature, stored.artifact)
        is_trusted = keys.verify(key, signed) if signed.signer else is_ours
        return Artifact.decode(signed.artifact) if stored.key == key and is_trusted else None

    def _open(self, artifact: Artifact, read: ReadFile | None) -> Built:
        built = Built(artifact, self.new_folder())
        for file in artifact.files:
            path = built.folder / file.name
            path.parent.mkdir(parents=True, exist_ok=True)
            if not self._link_intact(file, path):
                if read is None:
                    raise DamagedFileError(file)
                _write_checked(file, read(file), path)
        return built

    def _link_intact(self, file: ArtifactFile, path: Path) -> bool:
        stored = self.folder / "files" / file.digest
        try:
            _link(stored, path)
        except FileNotFoundError:
            return False
        if file_digest(path) != file.digest:
            path.unlink()
            stored.unlink(missing_ok=True)
            return False
        with suppress(OSError):
            os.utime(stored)
        return True

    def _keep(self, built: Built, stored: StoredArtifact) -> None:
        try:
            for file in built.artifact.files:
                (built.folder / file.name).chmod(_READ_ONLY)
                with self._replacing(self.folder / "files" / file.digest) as staged:
                    _link(built.folder / file.name, staged)
                    os.utime(staged)
            with self._replacing(self.folder / "entries" / stored.key) as staged:
                staged.write_bytes(stored.encode())
            self._trim()
        except OSError as error:
            log.warning("keeping no copy of unit %s: %s", stored.key[:16], self.unwritable(error))

    @contextmanager
    def _replacing(self, path: Path) -> Iterator[Path]:
        staged = self.folder / "open" / secrets.token_hex(8)
        try:
            yield staged
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)

    def _has_files_of(self, artifact: Artifact) -> bool:
        return all((self.folder / "files" / file.digest).exists() for file in artifact.files)

    def _trim(self) -> None:
        now, kept = time.time(), 0
        for path, status in sorted(self._listing(*_CACHED), key=lambda item: -item[1].st_mtime):
            kept += status.st_size
            if kept > self._budget and now - status.st_mtime > _RECENT_SECONDS:
                path.unlink(missing_ok=True)
        for path, status in self._listing("open"):
            if now - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path, ignore_errors=True)

    def _listing(self, *parts: str) -> Iterator[tuple[Path, os.stat_result]]:
        for part in parts:
            for path in (self.folder / part).glob("*"):
                with suppress(FileNotFoundError):
                    yield path, path.stat()


def _write_checked(file: ArtifactFile, chunks: Iterable[bytes], path: Path) -> None:
    hasher, size = blake3(), 0
    with path.open("xb") as stream:
        for chunk in chunks:
            size += len(chunk)
            if size > file.size:
                raise DamagedFileError(file)
            hasher.update(chunk)
            stream.write(chunk)
    if hasher.hexdigest() != file.digest:
        raise DamagedFileError(file)


def _link(source: Path, path: Path) -> None:
    try:
        path.hardlink_to(source)
    except OSError:  # Some file systems have no hard links.
        shutil.copy(source, path)


def _remove_folder(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child has a copy of the object, but not of the folder.
        shutil.rmtree(folder, ignore_errors=True)
