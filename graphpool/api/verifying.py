"""`graphpool.verify`, and the check behind `compile(verify=True)`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from graphpool.api.options import CompileOptions
from graphpool.api.submission import Submission, prepare_submission
from graphpool.graphcore.errors import InputError
from graphpool.graphcore.formats.onnx import OnnxSource
from graphpool.graphcore.formats.onnx.loading import load_proto
from graphpool.graphcore.formats.onnx.schema import pb
from graphpool.graphcore.ir.flat import FlatModel
from graphpool.proto.compiling import Job
from graphpool.verification.blame import find_fault, written
from graphpool.verification.comparing import Tolerance
from graphpool.verification.feeds import GivenFeed
from graphpool.verification.reference import Reference
from graphpool.verification.report import Verification, VerificationError


def verify(
    original: Any,
    compiled: Any,
    *,
    feeds: GivenFeed | Sequence[GivenFeed] = (),
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    rtol: float = Tolerance.rtol,
    atol: float = Tolerance.atol,
) -> Verification:
    """Run two ONNX models, each a file or a `ModelProto`, and compare their results.

    A feed is an `.npz` file, or arrays by input name. With none, seeded ones are made, at the
    sizes that `dims`, `shapes` and the compiled model fix. A mismatch is a `VerificationError`.
    """
    options = CompileOptions(verify=True, feeds=feeds, rtol=rtol, atol=atol)
    with _as_file(compiled) as path:
        fixed = _proto_of(path)
        fixed_dims, fixed_shapes = _sizes_fixed(_proto_of(original), fixed)
        options["dims"] = {**fixed_dims, **(dims or {})}
        options["shapes"] = {**fixed_shapes, **(shapes or {})}
        return _verify_file(prepare_submission(original, options), path)


def verify_compiled(submission: Submission, model: FlatModel) -> Verification:
    assert isinstance(submission.source, OnnxSource)
    with written(submission.source, model) as path:
        return _verify_file(submission, path)


def _verify_file(submission: Submission, compiled: Path) -> Verification:
    source = submission.source
    assert isinstance(source, OnnxSource)
    assert submission.check is not None
    reference = Reference(source, submission.check)
    found = reference.judge(compiled)
    if found.mismatch is not None:
        found.fault = find_fault(reference, source, Job.decode(submission.job), compiled)
        raise VerificationError(found)
    return found


@contextmanager
def _as_file(model: Any) -> Iterator[Any]:
    if not isinstance(model, pb.ModelProto):
        yield Path(model) if isinstance(model, str | os.PathLike) else model
        return
    with TemporaryDirectory(prefix="graphpool-") as folder:
        path = Path(folder, "compiled.onnx")
        path.write_bytes(model.SerializeToString())
        yield path


def _proto_of(model: Any) -> pb.ModelProto:
    if isinstance(model, pb.ModelProto):
        return model
    if not isinstance(model, str | os.PathLike) or Path(model).suffix.lower() != ".onnx":
        raise InputError(f"only ONNX models can be verified, and {model!s:.200} is not one")
    try:
        return load_proto(Path(model))[0]
    except InputError as error:
        raise InputError(f"{model}: {error}") from error


def _sizes_fixed(
    original: pb.ModelProto, compiled: pb.ModelProto
) -> tuple[dict[str, int], dict[str, list[int]]]:
    """The `--dim` and `--shape` that the compiled model's inputs show it was given."""
    declared = {value.name: value.type.tensor_type.shape.dim for value in compiled.graph.input}
    dims, shapes = {}, {}
    for value in original.graph.input:
        before, after = value.type.tensor_type.shape.dim, declared.get(value.name, ())
        pairs = list(zip(before, after, strict=False))
        if any(_size(old) not in (None, _size(new)) for old, new in pairs):
            continue
        sizes = [size for size in map(_size, after) if size is not None]
        if len(before) in (0, len(sizes)) and len(sizes) == len(after) and before != after:
            shapes[value.name] = sizes
            continue
        for old, new in pairs:
            if old.dim_param and _size(new) is not None:
                dims[old.dim_param] = new.dim_value
    return dims, shapes


def _size(dim: pb.TensorShapeProto.Dimension) -> int | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
