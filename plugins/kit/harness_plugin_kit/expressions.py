"""CEL, by cel-python. The library is slow to import, so only a rule that has an expression imports this module."""

import logging
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import celpy
from celpy import celtypes
from celpy.adapter import json_to_cel
from celpy.celparser import CELParseError
from celpy.evaluation import CELEvalError, base_functions
from lark import Token, Tree

from harness_host import Check, PastCall, SetupError, from_json, shorten, suggest, to_json
from harness_plugin_kit.declared import EvaluationError, structured

_VARIABLES = {
    "task": (),
    "tool_call": ("tool", "args"),
    "tool_result": ("tool", "args", "result"),
    "file": ("path", "text"),
    "answer": ("answer",),
}
_MACROS = {"all", "exists", "exists_one", "filter", "map"}
_BUILT_IN = {*base_functions, *_MACROS, "has", "dyn"}

logging.getLogger("celpy").setLevel(logging.CRITICAL)  # it logs the errors that it also raises


class Expressions:
    """A rule's compiled expressions, by key. Raises `SetupError` for bad syntax or an unknown name."""

    def __init__(self, rule: str, on: str, sources: Mapping[str, str], let: Mapping[str, str]) -> None:
        self._rule, self._let = rule, let
        self._variables = {"user_message", "user_messages", *_VARIABLES[on]}
        self._trees: dict[str, Tree[Token]] = {}
        self._uses: dict[str, list[str]] = {}  # the names of `let` that each expression reads
        self._variables_read: set[str] = set()
        self.reads_calls = False
        self.globs: list[str] = []
        if taken := sorted(let.keys() & {*self._variables, "when", "expect"}):
            raise SetupError(f"Rule {rule}: `let` cannot define {taken[0]}. Choose another name.")
        for key, source in sources.items():
            self._compile(key, source, ())

    def _compile(self, key: str, source: str, enclosing: tuple[str, ...]) -> None:
        place = f"Rule {self._rule}, in `{key}`"
        if key in enclosing:
            raise SetupError(f"{place}: it is defined by itself.")
        try:
            tree = self._trees[key] = _parsed(source)
        except CELParseError as error:
            at = f"line {error.line}, column {error.column}"
            raise SetupError(f"{place}: this is not CEL, at {at}: {shorten(source)}") from None
        functions, variables = {*_BUILT_IN, *_EXTRA, "calls", "last"}, {*self._variables, *self._let}
        self._uses[key] = []
        for name, is_called in dict.fromkeys(_free_names(tree, frozenset())):
            self.reads_calls |= is_called and name in ("calls", "last")
            if name in self._let and not is_called:
                self._uses[key].append(name)
                self._compile(name, self._let[name], (*enclosing, key))
            elif name in self._variables and not is_called:
                self._variables_read.add(name)
            elif name not in (functions if is_called else variables | _BUILT_IN):
                known = filter(str.isidentifier, functions) if is_called else variables
                raise SetupError(f"{place}: there is no {name!r} here. {suggest(name, known)}")
        self.globs += re.findall(r"""\b(?:calls|last)\(\s*["']([^"']+)["']""", source)

    def reads_the_user(self) -> bool:
        """Whether an expression reads what the user wrote."""
        return bool(self._variables_read & {"user_message", "user_messages"})

    def holds(self, key: str, check: Check) -> bool:
        """Whether the expression is true. Raises `EvaluationError` unless it is true or false."""
        history = check.history
        functions = _EXTRA | {
            "calls": cache(lambda glob="*": celtypes.ListType(map(_call, history.calls(str(glob))))),
            "last": cache(lambda glob="*": _call(call) if (call := history.last(str(glob))) else None),
        }
        given: dict[str, Any]
        given = {"user_message": history.last_user_message, "tool": check.tool, "args": check.arguments}
        given |= {"path": check.path, "text": check.value, "answer": check.value, "result": structured(check.value)}
        if "user_messages" in self._variables_read:
            given["user_messages"] = history.user_messages
        values = {name: _as_cel(given[name]) for name in self._variables_read}

        def value_of(key: str) -> Any:
            values.update({name: value_of(name) for name in self._uses[key] if name not in values})
            try:
                return _environment().program(self._trees[key], functions).evaluate(values)
            except CELEvalError as error:  # in CEL an error is a value, which `||` and `&&` may pass over
                return error

        value = value_of(key)
        if isinstance(value, CELEvalError):
            raise EvaluationError(_cause(value))
        if not isinstance(value, celtypes.BoolType | bool):
            raise EvaluationError("it is neither true nor false")
        return bool(value)


@cache
def _environment() -> celpy.Environment:
    return celpy.Environment()


@cache
def _parsed(source: str) -> Tree[Token]:
    return _environment().compile(source)


def _free_names(tree: Tree[Token], bound: frozenset[str]) -> Iterator[tuple[str, bool]]:
    """The variables that no macro binds, and the functions; each with whether it is called."""
    name = next((str(child) for child in tree.children if isinstance(child, Token)), "")
    branches = [child for child in tree.children if isinstance(child, Tree)]
    if tree.data in ("ident_arg", "member_dot_arg") or (tree.data == "ident" and name not in bound):
        yield name, tree.data != "ident"
    if tree.data == "member_dot_arg" and name in _MACROS and len(branches) == 2:
        yield from _free_names(branches.pop(0), bound)
        bound |= {variable for variable, _ in list(_free_names(branches[0], frozenset()))[:1]}
    for branch in branches:
        yield from _free_names(branch, bound)


def _cause(error: CELEvalError) -> str:
    said = str(error.args[0]) if error.args else ""
    if missing := re.match(r"no such member in mapping: ('[^']*')", said):
        return f"there is no key {missing[1]}"
    # The library's own text may quote whole results.
    return "something that it reads is missing, or of another type"


def _as_cel(value: Any) -> Any:
    return json_to_cel(from_json(to_json(value)))


def _call(call: PastCall) -> Any:
    record = {"tool": call.tool, "args": call.arguments, "result": structured(call.result), "ok": call.ok is True}
    converted = _as_cel(record)
    converted[celtypes.StringType("arguments")] = converted["args"]
    return converted


# JSON has one kind of number, and CEL compares any two values for equality. cel-python does neither.


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, celtypes.BoolType | bool)


def _plain(value: Any) -> Any:
    match value:
        case dict():
            return {_plain(key): _plain(item) for key, item in value.items()}
        case list():
            return [_plain(item) for item in value]
        case celtypes.BoolType() | bool():
            return ("bool", bool(value))  # so that it does not equal 1
    return next((kind(value) for kind in (int, float, str) if isinstance(value, kind)), value)


def _passing_errors_on(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        errors = [each for each in operands if isinstance(each, CELEvalError)]
        return errors[0] if errors else function(*operands)

    return apply


def _on_any_numbers(name: str) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        if _is_number(left) and _is_number(right) and isinstance(left, float) != isinstance(right, float):
            left, right = celtypes.DoubleType(float(left)), celtypes.DoubleType(float(right))
        return base_functions[name](left, right)

    return apply


def _is_in(item: Any, container: Any) -> Any:
    if not isinstance(container, list | dict):
        raise TypeError("`in` needs a list or a map")
    return celtypes.BoolType(_plain(item) in [_plain(each) for each in container])


def _latest(items: Any) -> Any:
    return items[-1] if isinstance(items, list) and items else None


def _flatten(items: Any) -> Any:
    if not isinstance(items, list):
        raise TypeError("`flatten` needs a list")
    return celtypes.ListType(leaf for item in items for leaf in (_flatten(item) if isinstance(item, list) else [item]))


def _sum(numbers: Any) -> Any:
    return json_to_cel(sum(map(_plain, numbers)))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _on_any_numbers(name) for name in ("_<_", "_<=_", "_>_", "_>=_", "_+_", "_-_", "_*_", "_/_")},
    "_==_": lambda left, right: celtypes.BoolType(operator.eq(_plain(left), _plain(right))),
    "_!=_": lambda left, right: celtypes.BoolType(operator.ne(_plain(left), _plain(right))),
    "_in_": _is_in,
    "latest": _latest,
    "flatten": _flatten,
    "sum": _sum,
    "lowerAscii": lambda text: celtypes.StringType(str.encode(text).lower().decode()),
}
_EXTRA = {name: _passing_errors_on(function) for name, function in _FUNCTIONS.items()}
