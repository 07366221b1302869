"""The base of every message: a validated, versioned record with one canonical encoding."""

from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from graphpool.proto.framing import damaged, pack, seal, unpack, unseal


class Record(BaseModel):
    """Part of an envelope. Bulk data goes in a `bytes` or tuple field, not a record per item."""

    # Most commands use a few of the models, so each is built when it is first needed.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Envelope(Record):
    """A record that travels or is stored by itself. Raise `VERSION` whenever its fields change."""

    KIND: ClassVar[str]
    VERSION: ClassVar[int] = 1
    COMPRESS: ClassVar[bool] = False

    def encode(self) -> bytes:
        return seal(self.KIND, self.VERSION, pack(self.model_dump()), compress=self.COMPRESS)

    @classmethod
    def decode(cls, blob: bytes) -> Self:
        """Raises `BlobError` if the blob is damaged, of another kind or of a newer version."""
        _, payload = unseal(cls.KIND, cls.VERSION, blob)
        try:
            return cls.model_validate(unpack(cls.KIND, payload))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise damaged(cls.KIND, f"{where}: {first['msg']}") from error
