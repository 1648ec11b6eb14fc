"""Kernels as PyTorch operators, which `torch.compile`, `torch.export` and autograd understand."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from . import _native
from ._errors import ArgumentError
from ._package import Kernel

__all__ = ["op"]

# Dropping a library would take its operator away.
_libraries: dict[str, Any] = {}


def op(
    kernel: Kernel,
    name: str,
    *,
    grid: Any,
    block: Any = None,
    dynamic_shared_bytes: Any = None,
    computed: Mapping[str, Any] | None = None,
    backward: Callable[..., Mapping[str, Any]] | None = None,
) -> Any:
    """Registers `kernel` as the operator `name`, such as `acme::scale`, and returns that.

    The operator takes the kernel's arguments, except the `computed` ones, and returns the computed
    tensors that the kernel writes. `grid`, `block`, `dynamic_shared_bytes` and what is `computed`
    are values, or functions that take arguments by their names. `backward` also takes `grad_NAME`
    for each result, and gives the inputs' gradients by name.
    """
    namespace, _, short_name = name.partition("::")
    if not namespace.isidentifier() or not short_name.isidentifier():
        raise ArgumentError(f"`{name}` is no operator's name\nhint: write one like `acme::scale`")
    operator = _Operator(kernel, name, computed or {}, (grid, block, dynamic_shared_bytes))
    if backward and operator.mutated:
        raise ArgumentError(
            f"`{name}` writes to its input `{operator.mutated[0]}`, so it cannot have a backward"
            f"\nhint: make that a result, as in computed={{{operator.mutated[0]!r}: lambda x: "
            "torch.empty_like(x)}"
        )
    gradients = _Backward(operator, backward) if backward else None
    # A notebook's cell may run twice.
    if name in _libraries:
        _libraries.pop(name)._destroy()
    library = _libraries[name] = torch.library.Library(namespace, "FRAGMENT")
    tags = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order)
    library.define(short_name + operator.schema(), tags=tags)
    library.impl(short_name, operator.run, "CompositeExplicitAutograd")
    torch.library.register_fake(name, operator.trace, lib=library)
    overload = getattr(getattr(torch.ops, namespace), short_name).default

    def without_backward(*inputs: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(it, "requires_grad", False) for it in inputs):
            raise ArgumentError(
                f"`{name}` was given a tensor that requires gradients, and has no backward"
                "\nhint: give `kpm.torch.op` a `backward`, or use `torch.no_grad()`"
            )
        with torch._C._AutoDispatchBelowAutograd():
            return overload(*inputs)

    if gradients:
        torch.library.register_autograd(
            name, gradients.run, setup_context=gradients.save, lib=library
        )
    else:
        library.impl(short_name, without_backward, "Autograd")
    return overload


class _Function:
    """A value, or a function of named arguments."""

    def __init__(self, role: str, given: Any, known: Iterable[str]) -> None:
        self.given, known = given, list(known)
        parameters = inspect.signature(given).parameters.values() if callable(given) else ()
        self.names = [it.name for it in parameters if it.name in known or it.default is it.empty]
        for name in self.names:
            if name not in known:
                raise ArgumentError(f"{role} takes `{name}`, which is none of {', '.join(known)}")

    def __call__(self, values: Mapping[str, Any]) -> Any:
        if not callable(self.given):
            return self.given
        return self.given(**{name: values[name] for name in self.names})


class _Operator:
    def __init__(
        self, kernel: Kernel, name: str, computed: Mapping[str, Any], shape: tuple[Any, ...]
    ) -> None:
        fields = kernel._fields()
        if fields is None:
            raise ArgumentError(f"`{kernel.name}` declares no arguments, so it cannot be `{name}`")
        self.kernel, self.name = kernel, name
        # The field `rows` of the struct `shape` is the argument `shape_rows`.
        self.fields: dict[str, _native.Field] = {"_".join(it["path"]): it for it in fields}
        if len(self.fields) < len(fields):
            raise ArgumentError(f"two arguments of `{kernel.name}` would have one name in `{name}`")
        for key in computed.keys() - self.fields.keys():
            raise ArgumentError(f"`{key}` is computed, but is none of {', '.join(self.fields)}")
        self.inputs = [key for key in self.fields if key not in computed]
        for key in self.inputs:
            if not self.fields[key]["schema"]:
                raise ArgumentError(f"an operator cannot take `{key}`\nhint: make it `computed`")
        self.computed: dict[str, _Function] = {}
        for key, given in computed.items():
            self.computed[key] = _Function(f"`{key}`", given, [*self.inputs, *self.computed])
        self.shape = [_Function("the launch's shape", given, self.fields) for given in shape]
        self.mutated = [key for key in self.inputs if self.fields[key]["is_written"]]
        self.results = [key for key in computed if self.fields[key]["is_written"]]

    def schema(self) -> str:
        inputs = []
        for position, key in enumerate(self.inputs):
            kind = str(self.fields[key]["schema"])
            written = kind.replace("Tensor", f"Tensor(a{position}!)")
            inputs.append(f"{written if key in self.mutated else kind} {key}")
        results = ", ".join("Tensor" for _ in self.results)
        return f"({', '.join(inputs)}) -> " + (results if len(self.results) == 1 else f"({results})")

    def values(self, inputs: Iterable[Any]) -> dict[str, Any]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for key, function in self.computed.items():
            values[key] = function(values)
        return values

    def result(self, values: Mapping[str, Any]) -> Any:
        results = tuple(values[key] for key in self.results)
        return results[0] if len(results) == 1 else results or None

    def trace(self, *inputs: Any) -> Any:
        # Only the results and what they need: anything else may read a tensor's memory.
        needed = set(self.results)
        for key, function in reversed(self.computed.items()):
            needed.update(function.names if key in needed else ())
        values = self.readable(inputs)
        for key in filter(needed.__contains__, self.computed):
            values[key] = self.computed[key](values)
        return self.result(values)

    def readable(self, inputs: Iterable[Any]) -> dict[str, Any]:
        """Autograd and the compiler choose strides, so what is only read is made contiguous."""
        return {
            key: it.contiguous() if isinstance(it, torch.Tensor) and key not in self.mutated else it
            for key, it in zip(self.inputs, inputs, strict=True)
        }

    def run(self, *inputs: Any) -> Any:
        values = self.values(self.readable(inputs).values())
        arguments: dict[str, Any] = {}
        for key, field in self.fields.items():
            holder = arguments
            for part in field["path"][:-1]:
                holder = holder.setdefault(part, {})
            holder[field["path"][-1]] = values[key]
        grid, block, shared_bytes = (function(values) for function in self.shape)
        self.kernel[grid, block, shared_bytes](**arguments)
        return self.result(values)


class _Backward:
    def __init__(self, operator: _Operator, backward: Callable[..., Mapping[str, Any]]) -> None:
        self.operator, self.gradients = operator, [f"grad_{key}" for key in operator.results]
        known = [*operator.inputs, *operator.results, *self.gradients]
        self.function = _Function("`backward`", backward, known)

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        names = [*self.operator.inputs, *self.operator.results]
        values = zip(names, [*inputs, *outputs], strict=True)
        kept = {key: value for key, value in values if key in self.function.names}
        ctx.tensor_names = [key for key in kept if isinstance(kept[key], torch.Tensor)]
        ctx.save_for_backward(*(kept.pop(key) for key in ctx.tensor_names))
        ctx.others = kept

    def run(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        values = ctx.others | dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))
        found = self.function(values | dict(zip(self.gradients, gradients, strict=True)))
        for key, is_needed in zip(self.operator.inputs, ctx.needs_input_grad, strict=False):
            if is_needed is True and key not in found:
                raise ArgumentError(
                    f"the backward of `{self.operator.name}` gave no gradient for `{key}`"
                    "\nhint: return a dict of the inputs' names; None stands for zeros"
                )
        return tuple(found.get(key) for key in self.operator.inputs)
