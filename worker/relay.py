"""Publishes the Celery messages that the ledger asks for.

The script that queues a task also notes it in an outbox, in the same atomic step. Every worker
empties its code version's outbox, so nobody else needs Celery loaded, least of all a submitter.
"""

import logging
import threading
from typing import cast

import redis
from celery import Celery
from kombu.exceptions import KombuError

from graphpool.graphcore.code_version import code_version
from graphpool.scheduler.pool.ledger import RETRY_SECONDS, Ledger
from graphpool.worker.app import TASK

log = logging.getLogger(__name__)


def relay(app: Celery, ledger: Ledger, stopping: threading.Event) -> None:
    outbox = f"{ledger.prefix}outbox:{code_version()}"
    while not stopping.is_set():
        try:
            with app.connection_for_write() as broker:
                producer = app.amqp.Producer(broker, auto_declare=False)
                while not stopping.is_set():
                    if entry := ledger.connection.client.blpop([outbox], timeout=1):
                        priority, *names = cast(bytes, entry[1]).decode().split()
                        app.send_task(TASK, names, priority=int(priority), producer=producer)
        except (redis.RedisError, KombuError, OSError) as error:
            log.debug("cannot publish: %s", error)  # The steward reports the outage.
            stopping.wait(RETRY_SECONDS)
