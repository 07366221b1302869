"""A pool's keys as JSON lines of `[key, type, items]`, which load into any release of Redis."""

import json
from base64 import b64decode, b64encode
from itertools import chain

_READ = {
    "string": lambda client, key: [client.get(key)],
    "hash": lambda client, key: list(chain(*sorted(client.hgetall(key).items()))),
    "list": lambda client, key: client.lrange(key, 0, -1),
    "set": lambda client, key: sorted(client.smembers(key)),
    "zset": lambda client, key: [
        item for name, score in client.zrange(key, 0, -1, withscores=True) for item in (score, name)
    ],
    "stream": lambda client, key: _flat(*client.xrevrange(key, count=1)[0]),
}
"""Each gives the arguments of its command below. A pool reads only a stream's last entry."""
_WRITE = {
    "string": "SET",
    "hash": "HSET",
    "list": "RPUSH",
    "set": "SADD",
    "zset": "ZADD",
    "stream": "XADD",
}


def dump(connection):
    """Without the prefix, and without keys that expire by themselves, such as heartbeats."""
    client, prefix, lines = connection.client, f"{connection.prefix}:", []
    for key in sorted(client.scan_iter(f"{prefix}*")):
        if client.pttl(key) == -1:
            kind = client.type(key).decode()
            items = list(map(_as_json, _READ[kind](client, key)))
            lines.append(json.dumps([key.decode().removeprefix(prefix), kind, items]) + "\n")
    return "".join(lines)


def load(connection, text):
    pipeline = connection.client.pipeline(transaction=False)
    for key, kind, items in map(json.loads, text.splitlines()):
        values = (b64decode(item["base64"]) if isinstance(item, dict) else item for item in items)
        pipeline.execute_command(_WRITE[kind], f"{connection.prefix}:{key}", *values)
    pipeline.execute()


def _flat(entry_id, fields):
    return [entry_id, *chain(*fields.items())]


def _as_json(item):
    if not isinstance(item, bytes):
        return item
    is_text = item.isascii() and all(line.isprintable() for line in item.decode().split("\n"))
    return item.decode() if is_text else {"base64": b64encode(item).decode()}
