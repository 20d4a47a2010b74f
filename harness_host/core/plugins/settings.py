"""Settings: where they come from, how the sources combine, and errors that point at the source."""

from __future__ import annotations

import json
import os
import typing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from harness_host.core.plugins.trust import Trust
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.host import HostSettings, Layer
from harness_host.core.spec.options import Flag
from harness_host.core.util.spelling import suggest

M = TypeVar("M", bound=BaseModel)

FILE_NAME = "harness.toml"
_ADDING_UP = ("disable", "require", "shadow")


class Untrusted(SetupError):
    def __init__(self, file: Path) -> None:
        super().__init__(
            f"{file} is not trusted, or has changed since it was. It can run commands and redirect keys: "
            f"read it, then run `harness trust`, or name it with --config."
        )
        self.file = file


def default_home() -> Path:
    if home := os.environ.get("HARNESS_HOME"):
        return Path(home).expanduser().resolve()
    from platformdirs import user_data_path

    return user_data_path("harness-host", appauthor=False)


def read_limited(file: Path, below: Sequence[Layer] = ()) -> bytes:
    return read_config(file, combine(HostSettings, below).limits.config_bytes)


def read_config(file: Path, limit: int) -> bytes:
    """The bytes of a settings file. Raises `SetupError` if it cannot be read, or has more than `limit`."""
    try:
        with file.open("rb") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None
    if len(content) > limit:
        raise SetupError(f"{file} is larger than {limit:,} bytes (limits.config_bytes).")
    return content


def parse_toml(content: bytes, source: object) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise SetupError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(f"{source} is not valid TOML: {error}.") from None


def file_layer(file: Path, below: Sequence[Layer] = ()) -> Layer:
    return Layer(str(file), parse_toml(read_limited(file, below), file), is_file=True)


def machine_layers() -> list[Layer]:
    """The system's file, then the user's."""
    from platformdirs import site_config_path, user_config_path

    user = default_home() if os.environ.get("HARNESS_HOME") else user_config_path("harness-host", appauthor=False)
    layers: list[Layer] = []
    for folder in (site_config_path("harness-host", appauthor=False), user):
        if (folder / FILE_NAME).is_file():
            layers.append(file_layer(folder / FILE_NAME, layers))
    return layers


def workspace_layers(workspace: Path, config: Path | None, below: Sequence[Layer]) -> list[Layer]:
    """The workspace's file, which must be trusted or be the one that `config` names, and then `config`."""
    own, layers = workspace / FILE_NAME, []
    already_named = {layer.source for layer in below} | {str(config.resolve()) if config else None}
    if own.is_file() and str(own.resolve()) not in already_named:
        content = read_limited(own, below)
        if not Trust(default_home(), workspace).covers(content):
            raise Untrusted(own)
        layers.append(Layer(str(own), parse_toml(content, own), is_file=True))
    return [*layers, file_layer(config, below)] if config else layers


def environment_layer() -> Layer:
    """`HARNESS_MODEL` sets `model`, and `HARNESS_LOOP__MAX_STEPS` sets `loop.max_steps`."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("HARNESS_") and value}
    values: dict[str, Any] = {}
    for name, text in sorted(variables.items()):
        keys = ["loop", "max_steps"] if name == "HARNESS_MAX_STEPS" else name[8:].lower().split("__")
        if keys[0] in HostSettings.model_fields:  # other products use the prefix too
            value = _from_text(text, is_list=keys[0] in _ADDING_UP)
            values = merge(values, nested(keys, value))
    return Layer("the HARNESS_* variables", values, variables)


def _from_text(text: str, *, is_list: bool) -> Any:
    if text.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(text)
    return [item.strip() for item in text.split(",")] if is_list else text


def nested(keys: Sequence[str], value: Any) -> Any:
    return {keys[0]: nested(keys[1:], value)} if keys else value


def merge(low: Mapping[str, Any], high: Mapping[str, Any], adding: Iterable[str] = ()) -> dict[str, Any]:
    merged = dict(low)
    for key, value in high.items():
        old = merged.get(key)
        if isinstance(old, Mapping) and isinstance(value, Mapping):
            value = merge(old, value)
        elif key in adding and isinstance(old, list | tuple) and isinstance(value, list | tuple):
            value = [*old, *(item for item in value if item not in old)]
        merged[key] = value
    return merged


def flags_of(model: type[BaseModel]) -> dict[str, Flag]:
    return {key: mark for key, info in model.model_fields.items() for mark in info.metadata if isinstance(mark, Flag)}


def is_list(model: type[BaseModel], key: str) -> bool:
    return typing.get_origin(model.model_fields[key].annotation) in (list, tuple)


def host_settings(layers: Sequence[Layer]) -> HostSettings:
    """Many programs set only plugins' tables, which each plugin validates. They start without the host's validator."""
    tables: dict[str, Any] = {}
    for layer in layers:
        given = layer.values.get("plugins", {})
        are_tables = isinstance(given, dict) and all(isinstance(each, dict) for each in given.values())
        if not are_tables or layer.values.keys() - {"plugins"}:
            return combine(HostSettings, layers)
        tables = merge(tables, given)
    return HostSettings.model_construct(plugins=tables)


def plugin_settings(name: str, model: type[M], layers: Sequence[Layer]) -> M:
    flags, own = flags_of(model), list[Layer]()
    for layer in layers:
        values = dict(layer.values.get("plugins", {}).get(name, {}))
        for key, flag in flags.items():
            if text := layer.variables.get(flag.variable):
                value = _from_text(text, is_list=False)
                values[key] = [value] if is_list(model, key) and isinstance(value, str) else value
        if layer.is_command_line:
            replaced = [key for key, flag in flags.items() if flag.replaces_earlier and key in values]
            own = [_without(earlier, replaced) if earlier.is_command_line else earlier for earlier in own]
        own.append(Layer(layer.source, values, is_command_line=layer.is_command_line))
    if not any(layer.values for layer in own) and _is_all_defaults(model):
        return model.model_construct()  # building each plugin's validator would slow every start
    return combine(model, own, adding=[key for key in flags if is_list(model, key)], prefix=("plugins", name))


def _without(layer: Layer, keys: Sequence[str]) -> Layer:
    return replace(layer, values={key: value for key, value in layer.values.items() if key not in keys})


def _is_all_defaults(model: type[BaseModel]) -> bool:
    """Whether validating an empty table would do nothing but fill in the defaults."""
    is_checked = model.model_config.get("validate_default") or model.__pydantic_decorators__.model_validators
    return not (is_checked or any(info.is_required() or info.validate_default for info in model.model_fields.values()))


def combine(
    model: type[M], layers: Sequence[Layer], adding: Sequence[str] = _ADDING_UP, prefix: Sequence[str] = ()
) -> M:
    """Merge the layers and validate them. An error names the source, the key and the nearest valid one."""
    values: dict[str, Any] = {}
    for layer in layers:
        values = merge(values, layer.values, adding)

    def fault(place: Sequence[Any], problem: str) -> SetupError:
        source = max(reversed(layers), key=lambda layer: _depth(layer.values, place)).source
        return SetupError(f"In {source}, {'.'.join(map(str, (*prefix, *place))) or 'the settings'}: {problem}")

    if unknown := sorted(values.keys() - _keys(model, ())):  # refused even if the model itself would ignore it
        raise fault(unknown[:1], f"no such key. {suggest(unknown[0], _keys(model, ()))}")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        place = first["loc"]
        if first["type"] == "extra_forbidden":
            raise fault(place, f"no such key. {suggest(str(place[-1]), _keys(model, place[:-1]))}") from None
        problem = first["msg"].removeprefix("Value error, ")
        raise fault(place, problem if problem.endswith((".", "?")) else f"{problem}.") from None


def _depth(values: Any, place: Sequence[Any]) -> int:
    if place and isinstance(values, Mapping) and place[0] in values:
        return 1 + _depth(values[place[0]], place[1:])
    return 0


def _keys(kind: Any, place: Sequence[Any]) -> set[str]:
    """The keys of the table at `place`, looking through lists, mappings and unions."""
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return {key for inner in typing.get_args(kind) for key in _keys(inner, place)}
    fields = {info.alias or key: info.annotation for key, info in kind.model_fields.items()}
    for index, key in enumerate(place):
        if key in fields:
            return _keys(fields[key], place[index + 1 :])
    return set(fields)
