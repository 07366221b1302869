import pytest

from graphpool.graphcore.errors import BlobError, InputError
from graphpool.proto.framing import pack, seal
from graphpool.proto.variables import Grant, Requests, SessionOptions, TransStep
from graphpool.scheduler.variables import reserve_private
from tests.variables.helpers import broadcast, constant, variable

W = variable("w\udcff", 512, origin_shape=(2, 256), source="v", label="label")
REQUESTS = Requests.of(
    [variable("v"), W, constant("c", "x"), variable("f", kind="file_constant", location="a")],
    [broadcast("v")],
    aliases=[("u", "v")],
    roads=[("v", [TransStep("Cast", W.desc, W.desc)])],
    changed=["v"],
)


def test_requests_and_grants_survive_the_wire():
    decoded = Requests.decode(REQUESTS.encode())
    assert decoded == REQUESTS
    grant = reserve_private(SessionOptions(), decoded)
    assert Grant.decode(grant.encode()) == grant == reserve_private(SessionOptions(), REQUESTS)


def test_equal_requests_share_a_form():
    assert len(Requests.of(variable(f"v{n}", n % 3) for n in range(100)).forms) == 3


@pytest.mark.parametrize(
    "fields", [{"labels": ()}, {"forms": ()}, {"sources": [(4, "v")]}, {"form_indexes": [-1] * 4}]
)
def test_inconsistent_columns_are_refused(fields):
    with pytest.raises(BlobError, match="damaged"):
        Requests.decode(seal("requests", 1, pack(REQUESTS.model_dump() | fields)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": "d"}, "--space needs --session"),
        ({"share_from": "t"}, "--share-from needs --session"),
        ({"session": ""}, "not empty"),
        ({"session": "s", "share_from": "s"}, "itself"),
        ({"ttl": 0}, "--session-ttl"),
        ({"ttl": float("nan")}, "--session-ttl"),
        ({"base": -1}, "base"),
        ({"limit": 2**53}, "limit"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        SessionOptions(**options)
