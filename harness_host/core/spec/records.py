"""Dataclasses that are quick to define."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from reprlib import recursive_repr
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(field_specifiers=(field,))
def record(*, frozen: bool = False, slots: bool = False) -> Callable[[type[T]], type[T]]:
    """As `dataclass`, which would compile `__eq__`, `__hash__` and `__repr__` for each class at every start."""

    def define(plain: type[T]) -> type[T]:
        cls: Any = dataclass(plain, frozen=frozen, slots=slots, eq=False, repr=False)
        compared = attrgetter(*(each.name for each in fields(cls) if each.compare))
        cls.__eq__ = lambda a, b: compared(a) == compared(b) if type(a) is type(b) else NotImplemented
        cls.__hash__ = (lambda self: hash(compared(self))) if frozen else None
        cls.__repr__ = _repr
        return cls  # type: ignore[no-any-return]

    return define


@recursive_repr()
def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
