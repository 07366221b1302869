"""The Celery app. Its messages hold only task names, and may arrive late, twice or never."""

import os
import ssl
from typing import Any
from urllib.parse import urlsplit

from celery import Celery

from graphpool.graphcore.code_version import code_version
from graphpool.scheduler.pool.connection import CONNECT_SECONDS, READ_SECONDS
from graphpool.scheduler.pool.ledger import Ledger
from graphpool.worker.settings import Settings

TASK = "graphpool.run"

# The shortest timeout among a pool's workers would win, so it is not an option. Leases recover
# lost work long before; this only clears away the messages that a killed worker had taken.
_VISIBILITY_SECONDS = 3600


def create_app(settings: Settings, ledger: Ledger) -> Celery:
    # These are meant for the user's own Celery apps, and would override what is set here.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("graphpool", fixups=[])
    app.conf.update(
        **_broker(ledger),
        # One queue per code version, so that a rolling upgrade cannot mix results.
        task_default_queue=code_version(),
        task_serializer="msgpack",
        accept_content=["msgpack"],
        task_ignore_result=True,
        task_acks_late=True,
        task_reject_on_worker_lost=True,
        task_time_limit=settings.time_limit,
        # The ledger finds a message that was not published, and asks for it again.
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_lost_wait=0.5,
        worker_max_memory_per_child=settings.memory_limit // 2 // 1024,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
    )
    return app


def _broker(ledger: Ledger) -> dict[str, Any]:
    url = urlsplit(ledger.connection.server_url)
    options = ledger.connection.client.get_connection_kwargs()
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    return {
        # The query is in redis-py's terms, which kombu does not share.
        "broker_url": url._replace(path=f"/{options.get('db', 0)}", query="").geturl(),
        "broker_use_ssl": url.scheme == "rediss" and {"ssl_cert_reqs": ssl.CERT_REQUIRED, **tls},
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "broker_transport_options": {
            # The ledger reads the length of each list: `celery:CODE` and `celery:CODE:BAND`.
            "global_keyprefix": f"{ledger.prefix}celery:",
            "sep": ":",
            "visibility_timeout": _VISIBILITY_SECONDS,
            "socket_timeout": READ_SECONDS,
            "socket_connect_timeout": CONNECT_SECONDS,
            "socket_keepalive": True,
            "health_check_interval": 5,
            "max_retries": 0,
        },
    }
