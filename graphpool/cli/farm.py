"""The commands that run a pool and list its workers."""

import click

from graphpool.cli.common import AGE, SIZE, json_option, pool_option, print_json, print_table

_SMALLEST_MEMORY_LIMIT = 256 << 20


def _required(pool: str | None) -> str:
    if not pool:
        raise click.UsageError("name the pool with --pool URL or GRAPHPOOL_POOL")
    return pool


@click.command("worker")
@pool_option
@click.option(
    "--concurrency",
    type=click.IntRange(min=1),
    metavar="N",
    help="Tasks to run at once.  [default: the CPUs available]",
)
@click.option(
    "--cache-size",
    type=SIZE,
    default="1GiB",
    envvar="GRAPHPOOL_CACHE_SIZE",
    show_default=True,
    show_envvar=True,
    help="The budget of the pool's cache. The smallest among live workers applies.",
)
@click.option(
    "--time-limit",
    type=AGE,
    default="10m",
    envvar="GRAPHPOOL_TIME_LIMIT",
    show_default=True,
    show_envvar=True,
    help="Stop a task that runs for longer.",
)
@click.option(
    "--memory-limit",
    type=SIZE,
    default="4GiB",
    envvar="GRAPHPOOL_MEMORY_LIMIT",
    show_default=True,
    show_envvar=True,
    help="Stop a task whose process needs more.",
)
def worker_command(
    pool: str | None, concurrency: int | None, cache_size: int, time_limit: float, memory_limit: int
) -> None:
    """Run one worker, in the foreground.

    On SIGTERM or Ctrl-C it finishes the tasks in hand, then exits.
    """
    url = _required(pool)
    if not 0 < time_limit <= 3000:
        raise click.BadParameter("it must be above 0 and at most 50m", param_hint="--time-limit")
    if not _SMALLEST_MEMORY_LIMIT <= memory_limit < 1 << 63:
        raise click.BadParameter("it must be at least 256MiB", param_hint="--memory-limit")

    from graphpool.worker.main import run_worker
    from graphpool.worker.settings import Settings, available_cpus

    run_worker(Settings(url, concurrency or available_cpus(), cache_size, time_limit, memory_limit))


@click.command("up")
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Workers, each running one task at a time.  [default: the CPUs available]",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=6379,
    metavar="P",
    show_default=True,
    help="The loopback port for Redis.",
)
def up_command(workers: int | None, port: int) -> None:
    """Run a local Redis and workers, in the foreground.

    Prints the pool's URL once the workers are live. Jobs, sessions and the cache are kept under
    GRAPHPOOL_HOME, and are there again the next time.
    """
    from graphpool.scheduler.database import home_folder
    from graphpool.worker.local_pool import LocalPool
    from graphpool.worker.settings import available_cpus

    LocalPool(home_folder() / f"pool-{port}", port, workers or available_cpus()).run(click.echo)


@click.command("workers")
@pool_option
@json_option
def workers_command(pool: str | None, as_json: bool) -> None:
    """List a pool's live workers."""
    from dataclasses import asdict

    from graphpool.graphcore.code_version import code_version
    from graphpool.scheduler.pool.client import PoolClient

    with PoolClient(_required(pool)) as client:
        records = [
            asdict(worker) | {"suitable": worker.code_version == code_version()}
            for worker in client.workers()
        ]
    if as_json:
        print_json(records)
        return
    columns = ("name", "state", "slots", "busy", "release", "code_version", "suitable")
    print_table(
        [column.replace("_", " ") for column in columns],
        [
            [*(record[column] for column in columns[:-1]), "yes" if record["suitable"] else "no"]
            for record in records
        ],
    )
