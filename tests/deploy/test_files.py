"""The files agree with each other, and their own tools accept them."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml
from kubernetes_validate import validate

from graphpool.cli.farm import worker_command
from graphpool.graphcore.code_version import code_version
from graphpool.graphcore.quantities import parse_size
from tests.deploy.support import (
    COMPOSE,
    DEPLOY,
    KUBERNETES,
    REDIS,
    WORKER,
    WORKER_POD,
    instruction,
    output_of,
    tool,
)
from tests.support.environment import PROJECT


def options_of(arguments):
    name, *rest = arguments
    assert name == "worker"
    return worker_command.make_context(name, rest).params


def test_compose_and_kubernetes_run_the_same_commands():
    assert COMPOSE["worker"]["command"] == WORKER["args"]
    assert COMPOSE["redis"]["command"] == REDIS["command"]
    assert COMPOSE["redis"]["healthcheck"]["test"][1:] == REDIS["readinessProbe"]["exec"]["command"]


def test_a_worker_has_the_time_to_drain_and_the_memory_for_its_caps():
    options = options_of(WORKER["args"])
    assert WORKER_POD["spec"]["terminationGracePeriodSeconds"] > options["time_limit"]
    assert int(COMPOSE["worker"]["stop_grace_period"].rstrip("m")) * 60 > options["time_limit"]
    needed = options["concurrency"] * options["memory_limit"]
    assert parse_size(WORKER["resources"]["limits"]["memory"] + "B") > needed
    assert parse_size(COMPOSE["worker"]["mem_limit"].upper() + "iB") > needed


def test_everything_names_one_metrics_port():
    port = options_of(WORKER["args"])["metrics_port"]
    assert options_of(instruction("CMD"))["metrics_port"] == port
    assert f":{port}/readyz" in instruction("    CMD")[-1]
    assert WORKER["ports"] == [{"name": "metrics", "containerPort": port}]
    assert WORKER_POD["metadata"]["annotations"]["prometheus.io/port"] == str(port)


def test_the_image_is_tagged_with_this_release():
    release = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["version"]
    (image,) = yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())["images"]
    assert (
        f"{image['name']}:{image['newTag']}" == COMPOSE["worker"]["image"] == f"graphpool:{release}"
    )


def test_redis_does_not_start_without_a_password(tmp_path):
    command = ["sh", DEPLOY / "start-redis.sh", "--port", "0"]
    env = os.environ | {"REDISCLI_AUTH": ""}
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, timeout=30)
    assert done.returncode != 0
    assert b"set it to the password" in done.stderr


@pytest.mark.slow
def test_shellcheck():
    output_of(tool("shellcheck"), DEPLOY / "start-redis.sh", *(DEPLOY / "slurm").iterdir())


@pytest.mark.slow
def test_compose_config():
    env = {"PATH": os.environ["PATH"], "GRAPHPOOL_PASSWORD": "abc"}
    rendered = output_of(tool("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", env=env)
    services = yaml.safe_load(rendered)["services"]
    assert services["worker"]["environment"]["GRAPHPOOL_POOL"] == "redis://:abc@redis:6379/0"
    assert "127.0.0.1" in str(services["redis"]["ports"])


@pytest.mark.slow
def test_kustomize_renders_what_the_schemas_accept():
    rendered = list(yaml.safe_load_all(output_of(tool("kubectl"), "kustomize", DEPLOY)))
    for resource in rendered:
        validate(resource, "1.33", strict=True)
    by_kind = {resource["kind"]: resource for resource in rendered}
    assert by_kind.keys() == {*KUBERNETES, "ConfigMap"}
    settings = by_kind["ConfigMap"]
    assert settings["data"]["redis.conf"] == (DEPLOY / "redis.conf").read_text()
    (volume,) = by_kind["StatefulSet"]["spec"]["template"]["spec"]["volumes"]
    assert volume["configMap"]["name"] == settings["metadata"]["name"]


@pytest.mark.slow
def test_the_images_context_installs_with_this_code_version(tmp_path):
    lines = (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines()
    context = tmp_path / "context"
    for name in [line[1:] for line in lines if line.startswith("!")]:
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        if (PROJECT / name).is_dir():
            shutil.copytree(PROJECT / name, context / name, symlinks=True)
        else:
            shutil.copy(PROJECT / name, context / name)
    site = tmp_path / "site"
    install = ("pip", "install", "--python", sys.executable, "--no-deps", "--target", site)
    output_of(sys.executable, "-m", "uv", *install, context)
    script = "import graphpool.graphcore.code_version as m; print(m.code_version(), m.__file__)"
    env = os.environ | {"PYTHONPATH": str(site)}
    version, file = output_of(sys.executable, "-c", script, env=env, cwd=tmp_path).split()
    assert (version, file.startswith(str(site))) == (code_version(), True)
