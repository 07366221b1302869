"""Declaring an op, and calling the declaration to make an operator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from graphpool.graphcore.builder.operators import Operator
from graphpool.graphcore.builder.ports import Output
from graphpool.graphcore.builder.values import as_attribute, as_tensor
from graphpool.graphcore.errors import GraphError, InputError, unknown_name
from graphpool.graphcore.ir.attrs import NO_ATTRS, Attrs
from graphpool.graphcore.ir.descs import Declared, OpDesc, TensorDesc
from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.ir.tensors import Tensor
from graphpool.graphcore.op_facts import STATED_FACTS, UNKNOWN_OP

Inference: TypeAlias = Callable[[Operator], TensorDesc | Sequence[TensorDesc] | None]
"""Gives the desc of every output, or None if it cannot tell. It raises `GraphError` to refuse."""


class OpType:
    """What an op takes and gives.

    `inputs`, `outputs` and `subgraphs` are names with spaces between them: `bias?` is optional and
    `x*` is dynamic. In `attrs`, a type marks a required attribute, None one that may be left out,
    and anything else is the default. `facts` say what the compiler may rely on, and travel with
    the graph; an op without any is left alone.
    """

    def __init__(
        self,
        name: str,
        inputs: str = "",
        outputs: str = "",
        attrs: Mapping[str, Any] = NO_ATTRS,
        *,
        subgraphs: str = "",
        infer: Inference | None = None,
        facts: str = "",
    ) -> None:
        self.name = name
        self.infer = infer
        self.required = [key for key, value in attrs.items() if isinstance(value, type)]
        defaults = Attrs(
            (key, as_attribute(value))
            for key, value in attrs.items()
            if value is not None and key not in self.required
        )
        self.attribute_kinds: dict[str, type] = {key: type(item) for key, item in defaults.items()}
        self.attribute_kinds |= {key: attrs[key] for key in self.required}
        self.blank = OpDesc(
            name,
            attrs=defaults,
            declared_inputs=self._declared(inputs, "?*"),
            declared_outputs=self._declared(outputs, "*"),
            declared_subgraphs=self._declared(subgraphs, "*"),
            declared_attrs=tuple(attrs),
        )
        """Its desc, before it has any ports."""
        if facts:
            self.blank = replace(self.blank, extra=self._stated(facts.split()))

    def __repr__(self) -> str:
        return f"<OpType {self.name}>"

    def __call__(
        self,
        *inputs: Any,
        name: str = "",
        desc: TensorDesc | Sequence[TensorDesc] | None = None,
        after: Iterable[Operator] = (),
        **given: Any,
    ) -> Operator:
        """Make an operator. Inputs go by position or by name; attributes and subgraphs by name.

        An input is an operator, an output handle, or a number or array, which becomes a `Const`.
        A dynamic input or subgraph takes a list. `desc` sets the outputs' descs, and `after` adds
        control inputs. An attribute whose name starts with `_` needs no declaration.
        """
        operator, blank = Operator(self, name), self.blank
        names = [declared.name for declared in blank.declared_inputs]
        if len(inputs) > len(names):
            hint = "; a dynamic input takes a list" if len(names) else ""
            raise GraphError(f"{operator}: {len(inputs)} inputs are given for {names}{hint}")
        for key in given.keys() & names[: len(inputs)]:
            raise GraphError(f"{operator}: the input {key!r} is given twice")
        given = dict(zip(names, inputs, strict=False)) | given
        self._link(operator, {key: given.pop(key) for key in names if key in given})
        for key, arity in blank.declared_subgraphs:
            if key in given:
                builders = _members(given.pop(key)) if arity == "dynamic" else [given.pop(key)]
                operator.create_subgraph_slots(key, len(builders))
                for index, builder in enumerate(builders):
                    operator.set_subgraph_builder(key, builder, index)
        for key, value in given.items():
            if key not in blank.declared_attrs and not key.startswith("_"):
                known = [*names, *blank.declared_attrs, *operator.subgraph_names]
                raise GraphError(f"{operator}: {unknown_name('input or attribute', key, known)}")
            operator.set_attr(key, value)
        for predecessor in after:
            operator.add_control_input(predecessor)
        if desc is not None:
            operator.set_output_descs([desc] if isinstance(desc, TensorDesc) else desc)
        operator.infer()
        return operator

    def _link(self, operator: Operator, arguments: dict[str, Any]) -> None:
        sources: dict[str, Any] = {}
        for key, arity in self.blank.declared_inputs:
            if key in arguments and arity == "dynamic":
                members = _members(arguments[key])
                operator.create_dynamic_input(key, len(members))
                if "N" in self.required:  # GE's name for the length of a dynamic input.
                    operator.set_attr("N", len(members))
                sources |= {f"{key}{number}": member for number, member in enumerate(members)}
            elif key in arguments:
                sources[key] = arguments[key]
        like = self._dtype_for_numbers(sources.values())
        for key, source in sources.items():
            if source is not None and not isinstance(source, Operator | Output):
                try:
                    source = Const(value=as_tensor(source, like))
                except InputError as error:
                    raise GraphError(f"{operator}: input {key!r}: {error}") from error
            if source is not None:
                operator.set_input(key, source)

    def _dtype_for_numbers(self, sources: Iterable[Any]) -> DType | None:
        """In `Add(x, 1)` and `Assign(x, 0)`, the number is of the same type as x."""
        if self.blank.traits.elementwise or self.blank.traits.assign:
            for source in sources:
                if isinstance(source, Operator | Output):
                    return (source if isinstance(source, Output) else source.output()).desc.dtype
        return None

    def _declared(self, text: str, marks: str) -> tuple[Declared, ...]:
        arities: dict[str, Any] = {"?": "optional", "*": "dynamic"}
        declared = {}
        for word in text.split():
            name, mark = (word[:-1], word[-1]) if word[-1] in marks else (word, "")
            if not name.isidentifier() or name in declared:
                raise GraphError(f"{self.name}: {word!r} is not a new name, with one of {marks!r}")
            declared[name] = Declared(name, arities.get(mark, "required"))
        return tuple(declared.values())

    def _stated(self, facts: list[str]) -> Attrs:
        if self.blank.traits is not UNKNOWN_OP:
            raise GraphError(f"graphpool has its own facts of {self.name}, so it takes no others")
        for fact in facts:
            if fact not in STATED_FACTS:
                raise unknown_name("op fact", fact, STATED_FACTS)
        return Attrs({STATED_FACTS[fact]: True for fact in facts})


def _members(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def value_desc(operator: Operator) -> TensorDesc:
    value = operator.attrs["value"]
    return TensorDesc(value.shape, value.dtype)


# The two ops that the builder adds by itself.
Const = OpType("Const", "", "y", {"value": Tensor}, infer=value_desc)
Data = OpType("Data", "x", "y", {"index": None})
