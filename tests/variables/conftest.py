import uuid
from contextlib import closing

import fakeredis
import pytest

from graphpool.scheduler.embedded import database
from graphpool.scheduler.pool.connection import connect
from graphpool.scheduler.variables import SqliteStore, VarManager
from graphpool.scheduler.variables.redis_store import RedisStore


@pytest.fixture(params=["sqlite", "fakeredis", "redis"])
def new_store(request, tmp_path):
    """Each call gives an empty store. A test that uses this runs on all three kinds."""

    def kept(connection):
        request.addfinalizer(connection.close)
        return connection

    def sqlite():
        connection = kept(database.connect(tmp_path / uuid.uuid4().hex))
        connection.execute("PRAGMA synchronous = OFF")
        return SqliteStore(connection)

    if request.param == "sqlite":
        return sqlite
    if request.param == "fakeredis":
        client = fakeredis.FakeRedis(server=fakeredis.FakeServer())
    else:
        client = kept(connect(request.getfixturevalue("real_server_url"))).client
    return lambda: RedisStore(client, f"test-{uuid.uuid4().hex}")


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture
def manager(store):
    return VarManager(store)


@pytest.fixture
def pool(real_pool_url):
    with closing(connect(real_pool_url)) as connection:
        yield connection
