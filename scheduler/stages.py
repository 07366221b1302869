"""The three stages of a compile, as pure functions from bytes to bytes.

Both homes run exactly these, so they give the same answer. Every blob is framed, and is named by
its `content_key`. Importing this module loads the pass code, which a submitter has no need of.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Prepared(NamedTuple):
    layout: bytes
    """Where each unit stands in the model; `link` needs it."""
    units: dict[str, bytes]
    """The distinct units by key, largest first. There may be none."""


class Linked(NamedTuple):
    result: bytes
    """The compiled model, without addresses. It depends on no session, so it can be cached."""
    requests: bytes
    """An encoded `Requests`: what each submission of this job asks of the VarManager."""


def prepare(job: bytes) -> Prepared:
    """Verify the job's model, infer its shapes and split it."""
    raise NotImplementedError


def compile_unit(unit: bytes) -> bytes:
    """Run the unit's pipeline on it."""
    raise NotImplementedError


def link(job: bytes, layout: bytes, results: Mapping[str, bytes]) -> Linked:
    """Merge the results, keyed as the units were, and clean up across the cuts."""
    raise NotImplementedError
