"""The tasks of `-O2`. They hold only numbers, so models with equal shapes share their results."""

from pydantic import NonNegativeInt

from graphpool.graphcore.memory.packing import Buffer
from graphpool.graphcore.memory.search.orders import OrderProblem
from graphpool.proto.envelope import Envelope, Record


class PackingProblem(Record):
    buffers: tuple[Buffer, ...]
    offsets: tuple[NonNegativeInt, ...]
    """The packing to improve on."""


class Search(Envelope):
    """One attempt at one problem. Its result depends on nothing else."""

    KIND = "search"
    COMPRESS = True

    code: str
    seed: NonNegativeInt
    steps: NonNegativeInt
    problem: PackingProblem | OrderProblem


class SearchResult(Envelope):
    KIND = "search result"
    COMPRESS = True

    size: NonNegativeInt
    """The peak of an order, or the extent of a packing."""
    answer: tuple[NonNegativeInt, ...]
    """The nodes in order, or the offsets."""
