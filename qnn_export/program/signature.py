"""How a module's arguments and results correspond to a graph's flat lists of tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from qnn_export.errors import ExportError

Call = tuple[tuple[Any, ...], dict[str, Any]]  # positional and keyword arguments


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor among arguments or results."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"a {str(self.dtype).removeprefix('torch.')} tensor of shape {list(self.shape)}"


def slot(value: Any) -> Any:
    return Slot(tuple(value.shape), value.dtype) if isinstance(value, torch.Tensor) else value


def as_call(inputs: Any, what: str) -> Call:
    if isinstance(inputs, torch.Tensor):
        return (inputs,), {}
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    if isinstance(inputs, tuple | list):
        return tuple(inputs), {}
    raise ExportError(
        f"{what} must be a tuple of the module's arguments, a dict of its keyword arguments or one"
        f" tensor, not {type(inputs).__name__}."
    )


@dataclass(frozen=True)
class Signature:
    """Anything that is not a tensor is fixed when the module is traced."""

    arguments: pytree.TreeSpec
    keywords: list[str]
    inputs: list[Any]  # a `Slot`, or the fixed value
    results: pytree.TreeSpec
    outputs: list[Any]

    def tensors(self, call: Call, what: str) -> list[torch.Tensor]:
        """The call's tensors, once it is known to match the example."""
        args, named = call
        if set(named) == set(self.keywords):
            named = {keyword: named[keyword] for keyword in self.keywords}
        leaves, structure = pytree.tree_flatten((args, named))
        if structure != self.arguments:
            example = pytree.tree_unflatten([_Text("_")] * len(self.inputs), self.arguments)
            given = pytree.tree_unflatten([_Text("_")] * len(leaves), structure)
            raise ExportError(
                f"{what} has the arguments {_spelled(given)}, but the example had"
                f" {_spelled(example)}."
            )
        for position, (leaf, wanted) in enumerate(zip(leaves, self.inputs, strict=True)):
            if type(slot(leaf)) is not type(wanted) or slot(leaf) != wanted:
                found = slot(leaf) if isinstance(leaf, torch.Tensor) else repr(leaf)[:60]
                raise ExportError(
                    f"{what} has {found} as input {position}, but the example had {wanted}."
                    " A program's shapes, types and other values are fixed at export."
                )
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def result(self, tensors: Sequence[torch.Tensor]) -> Any:
        remaining = iter(tensors)
        leaves = [next(remaining) if isinstance(leaf, Slot) else leaf for leaf in self.outputs]
        return pytree.tree_unflatten(leaves, self.results)


class _Text(str):
    __repr__ = str.__str__


def _spelled(call: Call) -> str:
    parts = [*map(repr, call[0]), *(f"{name}={value!r}" for name, value in call[1].items())]
    return f"({', '.join(parts)})"
