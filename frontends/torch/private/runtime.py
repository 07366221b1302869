"""A short way from a call to a unit's generated code.

AOTAutograd's wrappers allow for aliases, subclasses and much else, in some sixty Python calls. A
graph pays for those once, but units would pay in every layer. Most units need none of it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.runtime_wrappers import AOTDispatchAutograd
from torch._functorch._aot_autograd.schemas import OutputType


def direct_call(result: Any) -> Callable[..., Sequence[Any]]:
    """For a plain result that AOTAutograd has loaded."""
    meta, count = result.runtime_metadata, result.runtime_metadata.num_outputs
    run_forward = result.compiled_fw.result.current_callable
    run_backward = result.compiled_bw.result.current_callable
    written = meta.mutated_graph_handled_indices_seen_by_autograd
    constant = [at for at, info in enumerate(meta.output_info) if not info.requires_grad]
    differentiable = [at for at in range(count) if at not in constant]
    tangents = list(zip(differentiable, meta.subclass_tangent_meta, strict=True))

    class CompiledUnit(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, *inputs: Any) -> tuple[Any, ...]:
            if written:
                torch.autograd.graph.increment_version([inputs[at] for at in written])
            with torch._C._DisableAutocast():
                results = run_forward(list(inputs))
            # A saved view would keep its base, and so this node, alive.
            context.save_for_backward(*[x.detach() if x._is_view() else x for x in results[count:]])
            if constant:
                context.mark_non_differentiable(*[results[at] for at in constant])
                context._materialize_non_diff_grads = False
            return tuple(results[:count])

        @staticmethod
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def backward(context: Any, *gradients: Any) -> Any:
            if meta.deterministic is False and torch.are_deterministic_algorithms_enabled():
                raise RuntimeError(
                    "torch.use_deterministic_algorithms(True) was set after the forward pass"
                )
            inputs = list(context.saved_tensors)
            for at, layout in tangents:
                inputs.append(AOTDispatchAutograd.process_runtime_tangent(gradients[at], layout)[0])
            context.maybe_clear_saved_tensors()  # So that the code frees each after its last use.
            with torch._C._DisableAutocast():
                if torch.is_grad_enabled():
                    # The results may depend on tensors that need gradients and were not saved.
                    unsaved = torch.empty(0, requires_grad=True)
                    return _NotDifferentiable.apply(run_backward, unsaved, *inputs)
                return tuple(run_backward(inputs))

    # This skips what `Function.apply` does for `torch.func`, whose tensors never reach a unit.
    apply: Callable[..., Sequence[Any]] = super(torch.autograd.Function, CompiledUnit).apply
    return apply


class _NotDifferentiable(torch.autograd.Function):  # type: ignore[misc]
    """Under `create_graph`, a second derivative must fail, not come out as zero."""

    @staticmethod
    def forward(_context: Any, run: Callable[[list[Any]], Any], _unsaved: Any, *inputs: Any) -> Any:
        return tuple(run(list(inputs)))

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> None:
        raise RuntimeError("torch.compile does not support double backward")


def is_plain(result: Any) -> bool:
    """It has a backward pass, saves only tensors, and returns new ones of fixed sizes."""
    meta = result.runtime_metadata
    if result.compiled_bw is None or not torch.is_grad_enabled():
        return False
    extras = (
        torch._dynamo.config.compiled_autograd,
        result.maybe_subclass_meta,
        result.indices_of_inps_to_detach,
        result.compiled_bw.backward_state_indices,
        any(getattr(wrapper, "needs_post_compile", True) for wrapper in result.dispatch_wrappers),
        any(info.mutates_data and info.requires_grad for info in meta.input_info),
        any(info.output_type is not OutputType.non_alias for info in meta.output_info),
        meta.num_mutated_inp_runtime_indices,
        meta.num_intermediate_bases,
        meta.dynamic_outputs,
        meta.num_symints_saved_for_bw,
        meta.num_tensors_saved_with_no_vc_check,
        meta.num_opaque_objects_saved_for_bw,
        meta.grad_enabled_mutation is not None,
        meta.tokens,
        meta.num_backward_tokens,
        meta.is_rng_op_functionalized,
        meta.num_graphsafe_rng_states,
        sum(info.requires_grad for info in meta.output_info) != len(meta.subclass_tangent_meta),
    )
    return not any(extras)
