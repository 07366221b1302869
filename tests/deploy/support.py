"""The files of deploy/, and running what they run."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import yaml

from graphpool.graphcore.errors import PoolError
from graphpool.scheduler.pool.client import PoolClient
from tests.support.environment import PROJECT, missing
from tests.support.workers import Worker, wait_until

DEPLOY = PROJECT / "deploy"
PASSWORD = "5ec2e7ab1e"

COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
KUBERNETES = {
    resource["kind"]: resource
    for path in sorted((DEPLOY / "kubernetes").glob("*.yaml"))
    for resource in yaml.safe_load_all(path.read_text())
}
WORKER_POD = KUBERNETES["Deployment"]["spec"]["template"]
(WORKER,) = WORKER_POD["spec"]["containers"]
(REDIS,) = KUBERNETES["StatefulSet"]["spec"]["template"]["spec"]["containers"]
ADAPTER_RULES = yaml.safe_load((DEPLOY / "monitoring/adapter-values.yaml").read_text())["rules"]
DASHBOARD = json.loads((DEPLOY / "monitoring/grafana-dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def instruction(name):
    """The arguments of the Dockerfile's last such instruction, which is in JSON form."""
    return json.loads(re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text(), re.M)[-1])


def tool(name):
    return shutil.which(name) or missing(f"{name} is not on PATH")


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def process(command, cwd, **env):
    started = Worker(list(map(str, command)), os.environ | env, cwd)
    try:
        yield started
    finally:
        started.process.terminate()
        started.stop()


@contextmanager
def deployed_redis(folder, port, *options):
    """The containers' own command, with deploy/ for their mount and on a loopback port."""
    tool("redis-server")
    command = [word.replace("/etc/graphpool", str(DEPLOY)) for word in REDIS["command"]]
    command += ["--bind", "127.0.0.1", "--port", port, *options]
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
    with process(command, folder, REDISCLI_AUTH=PASSWORD) as server:
        wait_until(lambda: server.process.poll() is not None or workers_of(url) is not None)
        assert server.process.poll() is None, server.log()
        yield server, url


def workers_of(url):
    """None if Redis does not answer."""
    try:
        with PoolClient(url) as client:
            return client.workers()
    except PoolError:
        return None
