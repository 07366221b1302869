"""Running commands as a user does, small models, and reading a worker's HTTP port."""

import json
from http.client import HTTPConnection

import numpy as np
import onnx
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper
from prometheus_client.parser import text_string_to_metric_families

from graphpool.cli import main


def command(*arguments, pool=None, status=0, **env):
    """Runs in this process, and checks the exit status."""
    done = CliRunner().invoke(main, list(map(str, arguments)), env={"GRAPHPOOL_POOL": pool} | env)
    assert done.exit_code == status, done.output
    return done


def json_of(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options).stdout)


def small_model(width=4, seed=0, activation="Relu"):
    weight = np.random.default_rng(seed).normal(size=(width, width)).astype(np.float32)
    nodes = [
        helper.make_node("Identity", ["x"], ["same"]),
        helper.make_node("MatMul", ["same", "w"], ["product"]),
        helper.make_node(activation, ["product"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", width]) for n in "xy")
    graph = helper.make_graph(nodes, "net", [x], [y], [numpy_helper.from_array(weight, "w")])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def model_file(path, **options):
    path.parent.mkdir(exist_ok=True)
    onnx.save(small_model(**options), path)
    return path


def get(port, path, host="127.0.0.1"):
    connection = HTTPConnection(host, port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def scrape(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return [sample for family in families for sample in family.samples]


def total(samples, name, **labels):
    """As PromQL's `sum`. It is an error if there is no such series."""
    found = [
        s for s in samples if s.name == f"graphpool_{name}" and labels.items() <= s.labels.items()
    ]
    assert found, f"no series {name} {labels}"
    return sum(sample.value for sample in found)
