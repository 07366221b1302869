"""What a worker accepts: no call outside the list, and no text that could become code."""

import operator

import pytest
import torch

from graphpool.frontends.torch import allowed, codec
from graphpool.frontends.torch.program import Body, Input, Op, Program, Result, TensorType
from graphpool.frontends.torch.program import UnsupportedError as Unsupported
from graphpool.frontends.torch.settings import applied, current_settings
from graphpool.graphcore.errors import BlobError, InputError
from graphpool.proto.framing import pack, seal, unpack, unseal

pytestmark = pytest.mark.torch


def program_calling(target, *args, **kwargs):
    tensor = TensorType(torch.float32, torch.device("cpu"), (2,), (1,), False)
    return Program((), (tensor,), Body(1, (Op(target, (Input(0), *args), kwargs),), (Result(0),)))


def with_op(*op):
    """A blob that no submitter of ours would make."""
    blob = codec.encode(program_calling(torch.neg))
    symbols, inputs, body = unpack(codec.KIND, unseal(codec.KIND, 1, blob)[1])
    return seal(codec.KIND, 1, pack((symbols, inputs, (*body[:-1], op))))


def test_literals_that_python_calls_equal_stay_apart():
    literals = [0, 0.0, -0.0, False, None, "0", (0,), [0], slice(0), 0j, ..., torch.float16]
    blobs = [codec.encode(program_calling(operator.add, literal)) for literal in literals]
    assert len(set(blobs)) == len(literals)
    decoded = [codec.decode(blob).body.ops[0].args[1] for blob in blobs]
    assert list(map(repr, decoded)) == list(map(repr, literals))


@pytest.mark.parametrize(
    "name",
    [
        *("builtins.eval", "torch.load", "torch.save", "torch.from_file", "functional.importlib"),
        *("aten.from_file.default", "aten.save", "aten.warn", "aten._print", "aten.add.__class__"),
        *("aten._assert_async.msg", "method.apply_", "method.numpy", "method.set_"),
        *("method.__reduce_ex__", "method.register_hook", "operator.attrgetter", "operator.call"),
    ],
)
def test_a_target_outside_the_list_is_refused(name):
    with pytest.raises(BlobError, match="is not allowed"):
        codec.decode(with_op(name, ("tuple", ("input", 0)), {}, None))


@pytest.mark.parametrize(
    "op",
    [
        ("torch.neg", ("tuple", "'); import os #"), {}, None),
        ("torch.neg", ("tuple", "two\nlines"), {}, None),
        ("torch.neg", ("tuple",), {"x=print(1), y": 1}, None),
        ("torch.neg", ("tuple", ("constant", "torch.load")), {}, None),
        ("torch.neg", ("tuple", ("formula", "getattr", ("input", 0), "__class__")), {}, None),
        ("getattr", ("tuple", ("input", 0), "__class__"), {}, None),
        ("method.add", ("tuple", "text"), {}, None),
        ("attention.kernel_named", ("tuple", "__class__"), {}, None),
        ("method.type", ("tuple", ("input", 0), "some.module.Class"), {}, None),
    ],
)
def test_text_that_could_become_code_is_refused(op):
    codec.decode(with_op("torch.neg", ("tuple", ("input", 0)), {}, None))
    with pytest.raises(BlobError):
        codec.decode(with_op(*op))


def test_a_submitter_keeps_such_an_op_to_itself():
    for program in (program_calling(print), program_calling(torch.neg, "it's")):
        with pytest.raises(Unsupported):
            codec.encode(program)


@pytest.mark.parametrize("kind", [torch.float64, "torch.DoubleTensor"])
def test_a_cast_by_type_can_travel(kind):
    program = program_calling("type", kind)
    assert codec.decode(codec.encode(program)) == program


def test_the_usual_spellings_of_an_op_can_travel():
    functional = torch.nn.functional
    for target in (
        *(torch.cat, torch.einsum, torch.conv2d, torch.tensor, torch.fft.rfft, torch.special.expit),
        *(functional.linear, functional.gelu, functional.dropout, functional.max_pool2d),
        *(functional.scaled_dot_product_attention, functional.interpolate, functional.pad),
        *(torch.linalg.vector_norm, torch.ops.aten.add.Tensor, torch.ops.aten.relu.default),
        *(torch.ops.aten.mm, operator.matmul, "view", "masked_fill_", "float", "type_as"),
    ):
        assert allowed.target_named(allowed.name_of(target) or "") is target, target


@pytest.mark.parametrize(
    ("name", "value"),
    [("cpp.cxx", "sh"), ("cpp.march", "native"), ("trace.enabled", True), ("no_such_option", 1)],
)
def test_a_unit_cannot_choose_a_program_a_flag_or_a_place(name, value):
    settings = current_settings({}, False)
    forged = settings.model_copy(update={"options": {f"inductor.{name}": value}})
    with pytest.raises(InputError, match=name), applied(forged):
        pass


def test_the_key_covers_what_decides_the_code_and_nothing_of_the_machine():
    usual = current_settings({}, False)
    machine = {"cpp.cxx": (None, "/bin/false"), "compile_threads": 3, "fx_graph_remote_cache": True}
    assert current_settings(machine, False) == usual
    assert current_settings({"max_autotune": True}, False) != usual
    for state in (
        torch.no_grad,
        lambda: torch.autocast("cpu"),
        lambda: torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        lambda: torch.backends.mkldnn.flags(enabled=False),
        lambda: torch._functorch.config.patch(activation_memory_budget=0.5),
    ):
        with state():
            assert current_settings({}, False) != usual
    with pytest.raises(Unsupported, match="post_grad_custom_post_pass"):
        current_settings({"post_grad_custom_post_pass": print}, False)


def test_a_builder_can_read_the_precision_as_autotuning_does():
    usual = current_settings({}, False)
    try:
        torch.set_float32_matmul_precision("medium")
        torch.backends.cudnn.allow_tf32 = False
        sent = current_settings({}, False)
        with applied(usual), applied(sent):
            assert current_settings({}, False) == sent
            assert torch.get_float32_matmul_precision() == "medium"
            assert not torch.backends.cudnn.allow_tf32
    finally:
        with applied(usual):
            assert current_settings({}, False) == usual
