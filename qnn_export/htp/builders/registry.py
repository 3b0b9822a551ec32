"""The table of builders. Each takes a `Lowering`, a node and the node's arguments."""

from collections.abc import Callable
from typing import Any, TypeVar

Builder = TypeVar("Builder", bound=Callable[..., Any])
BUILDERS: dict[Any, Callable[..., Any]] = {}


def builds(*targets: Any) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        BUILDERS.update(dict.fromkeys(targets, builder))
        return builder

    return register
