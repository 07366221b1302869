"""The original model and its results, against which any number of compiled forms can be held."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from graphpool.graphcore.errors import InputError
from graphpool.graphcore.formats.onnx import OnnxSource
from graphpool.graphcore.formats.onnx.conventions import FIRST_IR_WITH_DEFAULTS
from graphpool.graphcore.formats.onnx.interface import type_fact
from graphpool.graphcore.formats.onnx.loading import load_proto
from graphpool.graphcore.formats.onnx.schema import pb
from graphpool.graphcore.ir.flatten import unflatten
from graphpool.graphcore.shapes.inference import annotate
from graphpool.verification.comparing import EXACT, Agreement, Depth, Tolerance, compare
from graphpool.verification.feeds import (
    ANY_SIZE,
    GivenFeed,
    Room,
    Run,
    describe,
    given_runs,
    seeded_runs,
    shapes_of,
)
from graphpool.verification.inputs import inputs_of
from graphpool.verification.report import Comparison, Verification
from graphpool.verification.runtime import Program, RefusedError, Runnable
from graphpool.verification.tracing import random_values, static_sizes

_REDRAWS = 16
"""Runs in which an output must not change before it counts as not random after all."""


@dataclass(frozen=True)
class Check:
    """What the user asks of a verification. With no feeds, seeded ones are made."""

    feeds: Sequence[GivenFeed]
    tolerance: Tolerance
    proves_plan: bool = False


class Reference:
    def __init__(self, source: OnnxSource, check: Check, room: Room = ANY_SIZE) -> None:
        self._source, self._tolerance = source, check.tolerance
        self._model = source.path or source.proto
        root = unflatten(source.model)
        annotate(root)
        self._random = random_values(root)
        inputs = inputs_of(source, root)
        try:
            self._program = Program(self._model)
        except RefusedError as error:
            message = f"onnxruntime does not load the original, so nothing was verified: {error}"
            raise InputError(message) from error
        self._notes: list[str] = []
        if check.feeds:
            self._runs = given_runs(self._program, inputs, check.feeds, room)
        else:
            self._runs = seeded_runs(self._program, inputs, static_sizes(root), room, self._notes)

    def judge(self, compiled: Path) -> Verification:
        feeds = {run.label: shapes_of(run.feed) for run in self._runs}
        found = Verification(**vars(self._tolerance), feeds=feeds, notes=list(self._notes))
        found.mismatch = _interface_change(self._source.proto, load_proto(compiled)[0])
        if found.mismatch is not None:
            return found
        try:
            program = Program(compiled)
        except RefusedError as error:
            found.mismatch = f"onnxruntime does not load the compiled model: {error}"
            return found
        self.compare(program, found)
        drawn = dict.fromkeys(i.output for i in found.comparisons if i.compared != "values")
        if drawn:
            found.notes.append(
                f"the values of {', '.join(map(repr, drawn))} are random, so they were not "
                "compared; they are on a --feed that turns the noise off"
            )
        return found

    def compare(self, program: Runnable, found: Verification, manner: str = "") -> None:
        """Add to `found` how `program` does on each feed. `manner` follows the feed's name."""
        for run in self._runs:
            where = f"{run.label} ({describe(run.feed)}){manner}"
            try:
                comparisons = list(
                    self._comparisons(run._replace(label=run.label + manner), program)
                )
            except RefusedError as error:
                found.mismatch = found.mismatch or f"the compiled model fails on {where}: {error}"
                continue
            found.comparisons += comparisons
            for item in comparisons:
                if item.problem and not found.mismatch:
                    found.mismatch = (
                        f"the output {item.output!r} differs on {where}: {item.problem}"
                    )

    def _comparisons(self, run: Run, program: Runnable) -> Iterator[Comparison]:
        actual = program.run(run.feed)
        for name, expected in run.expected.items():
            agreement, needed = compare(expected, actual[name], self._tolerance), Depth.VALUES
            if agreement.problem and name in self._random:
                needed = self._steady_depth(name, run, program, agreement)
            error = agreement.error if needed is Depth.VALUES else 0.0
            problem = agreement.problem if agreement.depth < needed else None
            yield Comparison(run.label, name, needed.name.lower(), error, problem)

    def _steady_depth(self, name: str, run: Run, program: Runnable, agreement: Agreement) -> Depth:
        """How much of an output stays the same from run to run: a feed may turn its noise off."""
        steady = Depth.VALUES
        for _ in range(_REDRAWS):
            again = compare(run.expected[name], self._program.run(run.feed)[name], EXACT)
            steady = min(steady, again.depth)
            if steady <= agreement.depth:
                return steady
        # The original may have a rare outcome too, which only the compiled model happened on.
        for _ in range(_REDRAWS):
            redrawn = program.run(run.feed)[name]
            if compare(run.expected[name], redrawn, self._tolerance).depth >= steady:
                return max(agreement.depth, Depth.TYPE)
        return steady

    def first_differing_tensor(self, compiled: Path) -> str | None:
        """Of those in the main graph that both models have under one name."""
        theirs = {name for node in load_proto(compiled)[0].graph.node for name in node.output}
        names = self._source.model.root.value_names  # In an order in which they can be computed.
        ours = {name for node in self._source.proto.graph.node for name in node.output}
        shared = list(filter(((ours & theirs) - self._random - {""}).__contains__, names))
        if not shared:
            return None
        try:
            programs = Program(self._model, shared), Program(compiled, shared)
            for run in self._runs:
                expected, actual = (program.run(run.feed) for program in programs)
                for name in shared:
                    if compare(expected[name], actual[name], self._tolerance).problem:
                        return name
        except RefusedError:
            return None
        return None


def _interface_change(original: pb.ModelProto, compiled: pb.ModelProto) -> str | None:
    def declared(model: pb.ModelProto, side: str) -> list[pb.ValueInfoProto]:
        stored = {tensor.name for tensor in model.graph.initializer}
        is_constant = original.ir_version < FIRST_IR_WITH_DEFAULTS and side == "input"
        return [v for v in getattr(model.graph, side) if not (is_constant and v.name in stored)]

    for side in ("input", "output"):
        for old, new in zip_longest(declared(original, side), declared(compiled, side)):
            if old is None or new is None or old.name != new.name:
                names = (repr(value.name) if value else "none" for value in (old, new))
                return "the {}s differ: where the original has {}, the compiled has {}".format(
                    side, *names
                )
            if old.HasField("type") and type_fact(old.type) is not type_fact(new.type):
                return f"the {side} {old.name!r} has another type in the compiled model"
    return None
