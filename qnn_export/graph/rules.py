"""Write a rewrite as ordinary arithmetic: a rule computes an operator from simpler ones."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import Rewrite, constant_value

Rule = TypeVar("Rule", bound=Callable[..., Any])


def _binary(target: Any) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.call(target, self, other)


class Value:
    """A node, on which each operation adds a node to the graph."""

    def __init__(self, rewrite: Rewrite, node: Node) -> None:
        self.rewrite, self.node = rewrite, node

    @property
    def shape(self) -> tuple[int, ...]:
        return nodes.shape(self.node)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:
        return nodes.dtype(self.node)

    @property
    def is_constant(self) -> bool:
        return nodes.is_constant(self.node)

    @property
    def tensor(self) -> torch.Tensor:
        return constant_value(self.node)

    def arguments(self, *targets: Any) -> list[Any]:
        """The arguments of the call that made this value, if it is to one of `targets`."""
        if not nodes.is_call(self.node, *targets):
            return []
        wrap: Callable[[Node], Any] = functools.partial(Value, self.rewrite)
        return list(map_arg(nodes.arguments(self.node), wrap))

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Value:
        operands: Any = map_aggregate(args, lambda x: x.node if isinstance(x, Value) else x)
        return Value(self.rewrite, self.rewrite.call(target, *operands, **kwargs))

    def then(self, target: Any, *args: Any) -> Value:
        return self.call(target, self, *args)

    def constant(self, value: Any, dtype: torch.dtype | None = None) -> Value:
        """A constant. A Python number takes this value's type unless `dtype` is given."""
        if not isinstance(value, torch.Tensor):
            value = torch.tensor(value, dtype=dtype or self.dtype)
        return Value(self.rewrite, self.rewrite.constant(value.contiguous()))

    def to(self, dtype: torch.dtype) -> Value:
        return self if self.dtype == dtype else self.call(aten._to_copy.default, self, dtype=dtype)

    def reshape(self, *shape: int) -> Value:
        return self if self.shape == shape else self.then(aten.reshape.default, list(shape))

    def with_rank(self, rank: int) -> Value:
        return self.reshape(*(1,) * (rank - self.rank), *self.shape)

    def around(self, axis: int) -> Value:
        """As [everything before `axis`, `axis`, everything after]."""
        shape = self.shape or (1,)
        axis %= len(shape)
        return self.reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))

    def permute(self, *order: int) -> Value:
        unmoved = order == tuple(range(self.rank))
        return self if unmoved else self.then(aten.permute.default, list(order))

    def expand(self, *shape: int) -> Value:
        return self if self.shape == shape else self.then(aten.expand.default, list(shape))

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Value:
        if (start, stop, step) == (0, self.shape[axis], 1):
            return self
        return self.then(aten.slice.Tensor, axis % self.rank, start, stop, step)

    def take(self, axis: int, index: Value | torch.Tensor) -> Value:
        """The entries of `axis` that the flattened `index` names."""
        index = index if isinstance(index, Value) else self.constant(index.flatten())
        flat = index.reshape(math.prod(index.shape))
        return self.then(aten.index_select.default, axis % self.rank, flat)

    def where(self, chosen: Any, otherwise: Any) -> Value:
        """This condition's choice. At least one branch must be a `Value`."""
        typed = chosen if isinstance(chosen, Value) else otherwise
        branches = (x if isinstance(x, Value) else typed.constant(x) for x in (chosen, otherwise))
        return self.then(aten.where.self, *branches)

    def at_least(self, low: Any) -> Value:
        bound = low if isinstance(low, Value) else self.constant(low)
        return self.then(aten.maximum.default, bound)

    def at_most(self, high: Any) -> Value:
        bound = high if isinstance(high, Value) else self.constant(high)
        return self.then(aten.minimum.default, bound)

    def _compare(self, packet: Any, other: Any) -> Value:
        return self.then(packet.Tensor if isinstance(other, Value) else packet.Scalar, other)

    def equals(self, other: Any) -> Value:
        return self._compare(aten.eq, other)

    def differs(self, other: Any) -> Value:
        return self._compare(aten.ne, other)

    def __lt__(self, other: Any) -> Value:
        return self._compare(aten.lt, other)

    def __gt__(self, other: Any) -> Value:
        return self._compare(aten.gt, other)

    __add__ = __radd__ = _binary(aten.add.Tensor)
    __mul__ = __rmul__ = _binary(aten.mul.Tensor)
    __sub__ = _binary(aten.sub.Tensor)
    __truediv__ = _binary(aten.div.Tensor)
    __matmul__ = _binary(aten.matmul.default)
    __and__ = _binary(aten.logical_and.default)
    __or__ = _binary(aten.logical_or.default)

    def __rsub__(self, other: float) -> Value:
        return self.constant(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.constant(other) / self

    def __neg__(self) -> Value:
        return self.then(aten.neg.default)

    def __abs__(self) -> Value:
        return self.then(aten.abs.default)

    def __invert__(self) -> Value:
        return self.then(aten.logical_not.default)


def cat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else parts[0].call(aten.cat.default, list(parts), axis)


class Rules:
    """Rules by operator. Each takes the result that it replaces and the operator's arguments.

    It returns the replacement, or None to leave the node alone. For an operator with several
    results it returns a tuple.
    """

    def __init__(self) -> None:
        self._rules: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *targets: Any) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self._rules.update(dict.fromkeys(targets, rule))
            return rule

        return register

    def apply(self, module: GraphModule) -> None:
        """Rewrite until no rule applies, so that a rule may use what another takes apart."""
        seen: set[Node] = set()
        while fresh := [n for n in nodes.calls(module.graph, *self._rules) if n not in seen]:
            seen.update(fresh)
            for node in fresh:
                self._rewrite(node)

    def _rewrite(self, node: Node) -> None:
        rewrite = Rewrite(node)
        out = Value(rewrite, node)
        result = self._rules[node.target](out, *out.arguments(node.target))
        if isinstance(result, tuple):
            for user in list(node.users):
                Rewrite(user).replace(result[nodes.arguments(user)[1]].node)
            node.graph.erase_node(node)
        elif result is not None:
            rewrite.replace(result.node)


def only_first_used(out: Value) -> bool:
    """Whether nothing reads the later results of an operator that has several."""
    return all(user.args[1] == 0 for user in out.node.users)
