"""The VarManager: it gives variables and constants their addresses, per session and space.

`RedisStore` and `pool_manager` are in `redis_store`, so that embedded use never imports redis.
"""

from graphpool.scheduler.variables.manager import VarManager
from graphpool.scheduler.variables.private import reserve_private
from graphpool.scheduler.variables.session import Session
from graphpool.scheduler.variables.sqlite_store import SqliteStore

__all__ = ["Session", "SqliteStore", "VarManager", "reserve_private"]
