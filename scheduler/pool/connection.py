"""The one place where Redis clients are built, and where their errors become ours."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from graphpool.graphcore.errors import InputError, PoolError

DEFAULT_PREFIX = "graphpool"

CONNECT_SECONDS = 2.0
READ_SECONDS = 5.0
"""A blocking command must block for less than this."""

# Each waiting thread holds a connection. Past this many, threads take turns.
_MAX_CONNECTIONS = 512
_PREFIX = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_EXAMPLE = "a pool's URL looks like redis://[:PASSWORD@]HOST:6379/0[?prefix=NAME]"


class OutageError(PoolError):
    """Redis did not answer. The command may or may not have run, and may be tried again."""


@dataclass(frozen=True)
class Connection:
    """A thread-safe client of one pool. It survives a fork, and a restart of the server."""

    client: redis.Redis = field(repr=False)
    """Replies are bytes. A command whose connection drops is sent once more, so every write
    must be safe to repeat."""
    prefix: str
    """Every key of this pool starts with this and a colon."""
    label: str
    """The URL without its credentials, for messages and logs."""
    server_url: str = field(repr=False)
    """The URL with its credentials and without `prefix`, for the Celery broker."""

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns the errors of redis-py into `PoolError`."""
        try:
            yield
        except redis.RedisError as error:
            raise self._explain(error) from error

    def close(self) -> None:
        self.client.connection_pool.disconnect()

    def _explain(self, error: redis.RedisError) -> PoolError:
        cause = str(error).rstrip(".")
        if password := self.client.get_connection_kwargs().get("password"):
            cause = cause.replace(password, "***")
        pool = f"the pool at {self.label}"
        if isinstance(error, redis.AuthenticationError | redis.exceptions.NoPermissionError):
            return PoolError(f"{pool} refused access: {cause}; check the URL's user and password")
        if isinstance(error, redis.ConnectionError | redis.TimeoutError):
            return OutageError(
                f"cannot reach {pool}: {cause}; check the URL, or start a pool with `graphpool up`"
            )
        if isinstance(error, redis.OutOfMemoryError) or "OOM command not allowed" in cause:
            return PoolError(
                f"{pool} is out of memory: raise Redis's maxmemory, lower the workers' "
                "--cache-size, or run `graphpool cache clear`"
            )
        return PoolError(f"{pool} refused a command: {cause}")


def connect(url: str) -> Connection:
    """Raises `InputError` for a malformed URL, and `PoolError` if Redis does not answer."""
    server_url, prefix, label = _parse(url)
    try:
        pool = redis.BlockingConnectionPool.from_url(
            server_url,
            max_connections=_MAX_CONNECTIONS,
            timeout=None,
            socket_connect_timeout=CONNECT_SECONDS,
            socket_timeout=READ_SECONDS,
            socket_keepalive=True,
            # One retry replaces a pooled connection that has gone stale. A timeout gets none.
            retry=Retry(ConstantBackoff(0.05), 1, supported_errors=(redis.ConnectionError,)),
            protocol=2,
            # Naming the driver costs two commands and a metadata look-up per connection.
            driver_info=None,
        )
        pool.connection_class(**pool.connection_kwargs)  # Refuses unknown options; opens nothing.
    except (ValueError, TypeError, redis.RedisError) as error:
        raise InputError(f"the pool URL {label} has an invalid option: {_EXAMPLE}") from error
    connection = Connection(redis.Redis(connection_pool=pool), prefix, label, server_url)
    with connection.errors():
        connection.client.ping()
    return connection


def _parse(url: str) -> tuple[str, str, str]:
    """The URL for Redis, the key prefix and the label. No error repeats what may be a password."""
    try:
        parts = urlsplit(url)
        well_formed = (
            parts.scheme in ("redis", "rediss")
            and parts.hostname
            and parts.hostname.encode("idna")
            and parts.port != 0
            and re.fullmatch(r"(/[0-9]*)?", parts.path)
            and not parts.fragment
        )
    except ValueError:
        well_formed = False
    if not well_formed:
        raise InputError(f"the pool URL is malformed: {_EXAMPLE}, with the password URL-encoded")
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    prefix = options.pop("prefix", DEFAULT_PREFIX)
    if not _PREFIX.fullmatch(prefix):
        raise InputError("the pool URL's prefix must be 1 to 64 letters, digits, '_', '.' or '-'")
    label = parts._replace(
        netloc=parts.netloc.rpartition("@")[2],
        query="" if prefix == DEFAULT_PREFIX else f"prefix={prefix}",
    )
    return parts._replace(query=urlencode(options)).geturl(), prefix, label.geturl()
