"""Typed names for services and for a session's scratch values."""

from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, overload

T = TypeVar("T")
Default = TypeVar("Default")


class Key(NamedTuple, Generic[T]):
    """A name with a type, as in `POOL = Key[Pool]("db.pool")`. Keys with the same name are equal."""

    name: str


class Scratch(dict[Any, Any]):
    """A dict for what need not be stored. With a `Key`, type checkers know the value's type."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, key: Key[T], /) -> T: ...
        @overload
        def __getitem__(self, key: str, /) -> Any: ...
        def __getitem__(self, key: Any, /) -> Any: ...

        @overload
        def __setitem__(self, key: Key[T], value: T, /) -> None: ...
        @overload
        def __setitem__(self, key: str, value: Any, /) -> None: ...
        def __setitem__(self, key: Any, value: Any, /) -> None: ...

        @overload  # type: ignore[override]
        def get(self, key: Key[T], /) -> T | None: ...
        @overload
        def get(self, key: Key[T], default: Default, /) -> T | Default: ...
        @overload
        def get(self, key: str, default: Any = None, /) -> Any: ...
        def get(self, key: Any, default: Any = None, /) -> Any: ...

        @overload  # type: ignore[override]
        def setdefault(self, key: Key[T], default: T, /) -> T: ...
        @overload
        def setdefault(self, key: str, default: Any, /) -> Any: ...
        def setdefault(self, key: Any, default: Any, /) -> Any: ...
