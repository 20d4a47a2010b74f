"""Which settings travel with a task, and which of those a worker accepts.

A task may tighten a worker's settings or repeat them. Anything else is refused and never ignored, because a run
without a check that was asked for could end as `completed`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from harness_host import Flag, Host, Layer, Plugin, Profile, SetupError, to_json
from harness_plugin_temporal import Settings

Key = tuple[str, ...]

TASK = "the task"  # the source of its layers
# A plugin with any of these hooks can stop a run or keep it from completing.
BOUNDING_HOOKS = ("verifier_rules", "rule_sources", "termination_conditions", "middleware")

_OF_THE_MACHINE = ("store", "plugins.temporal.*", "plugins.postgres.*")
_CAPS = (  # the lower value holds
    *("loop.max_*s", "loop.hitl_timeout_seconds", "loop.consecutive_failures_limit", "loop.loop_detection_threshold"),
    *("plugins.termination.max_*", "limits.*", "context_window"),
)
_ADDING = ("require", "plugins.approval.deny")
_STRICTEST = {
    "loop.require_verified": True,
    "plugins.mode.mode": "plan",
    "rules.*.enabled": True,
    "rules.*.level": "fail",
}


def _matches(key: Key, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(".".join(key), glob) for glob in globs)


def _leaves(values: Mapping[str, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in values.items():
        yield from _leaves(value, (*above, name)) if isinstance(value, Mapping) else [((*above, name), value)]


def _nested(leaves: Iterable[tuple[Key, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in leaves:
        table = values
        for name in key[:-1]:
            table = table.setdefault(name, {})
        table[key[-1]] = value
    return values


def portable(values: Mapping[str, Any], without: Sequence[str] = ()) -> dict[str, Any]:
    """Without the settings that say how one machine reaches the servers."""
    return _nested(leaf for leaf in _leaves(values) if not _matches(leaf[0], (*_OF_THE_MACHINE, *without)))


def credentials(host: Host, values: Mapping[str, Any]) -> list[str]:
    """The keys among `values` that the host keeps out of a journal, such as a `SecretStr` setting's."""
    profile = Profile(flags=portable(values))
    profile.host = host
    try:
        stored = [leaf for layer in profile.origin()["flags"] for leaf in _leaves(layer)]
    except (AttributeError, TypeError):
        raise SetupError("A task's settings must have the tables and types of harness.toml. Correct them.") from None
    return [".".join(leaf[0]) for leaf in _leaves(profile.flags) if leaf not in stored]


def has_hooks(plugin: Plugin, hooks: Iterable[str]) -> bool:
    return any(plugin.records.get(f"harness_{hook}") for hook in hooks)


def extended(host: Host, layers: Iterable[Layer], plugins: Mapping[str, Plugin] | None = None) -> Host:
    """The host with more settings, and with these plugins beside its own."""
    plugins = {**(plugins or {}), **host.plugins}
    return Host(
        [*host.layers, *layers],
        only=[name for name, plugin in plugins.items() if plugin.claims],
        extra={name: plugin.module for name, plugin in plugins.items() if not plugin.claims},
        home=host.home,
    )


def configured(host: Host | None, own: Mapping[str, Any]) -> tuple[Host, Settings]:
    """The host with these keys of `[plugins.temporal]`, and that table."""
    host = host or Host()
    if "temporal" not in host.plugins or host.plugins["temporal"].status == "disabled":
        raise SetupError("The plugin temporal is not among this host's plugins. Enable it.")
    if own:
        host = extended(host, [Layer("the arguments", {"plugins": {"temporal": dict(own)}})])
    host.check()
    settings = host.plugins["temporal"].settings
    assert isinstance(settings, Settings)
    return host, settings


class Bounds:
    def __init__(self, host: Host, free: Sequence[str]) -> None:
        self._host = host
        self._free = [*free, *([] if host.settings.model else ["model"])]
        tables = {name: each.settings.model_dump(mode="json") for name, each in host.plugins.items() if each.settings}
        self._own = dict(_leaves(host.settings.model_dump(mode="json") | {"plugins": tables}))

    def host_for(self, settings: Iterable[Mapping[str, Any]]) -> Host:
        layers = [Layer(TASK, self.applied(values)) for values in settings]
        host = extended(self._host, layers) if layers else self._host
        host.check()
        return host

    def applied(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The task's settings as they hold on this worker."""
        return _nested((key, self._bounded(key, value)) for key, value in _leaves(portable(values)))

    def _bounded(self, key: Key, value: Any) -> Any:
        own = self._own.get(key)
        if _matches(key, self._free) or (key in self._own and value in (own, to_json(own))):  # a variable is text
            return value
        if _matches(key, _CAPS):
            with suppress(TypeError, ValueError):
                return value if own is None or float(value) < own else own
        if any(_matches(key, [glob]) and value == strictest for glob, strictest in _STRICTEST.items()):
            return value
        if isinstance(value, list) and isinstance(own, list):
            new = [item for item in value if item not in own]
            if key == ("disable",):
                new = [name for name in new if str(name) in self._host.plugins]
                value = [name for name in value if name in own]
            if _matches(key, _ADDING) or (not new and self._adds_up(key)):
                return value
        name = ".".join(key)
        raise SetupError(
            f"The task sets {name}, and the worker's own setting differs. "
            f"Submit it without that, or add {name!r} to the worker's plugins.temporal.task_settings."
        )

    def _adds_up(self, key: Key) -> bool:
        if key[0] != "plugins":
            return key == ("disable",)
        field = self._host.plugins[key[1]].settings_model.model_fields.get(key[-1])
        return bool(field and any(isinstance(mark, Flag) for mark in field.metadata))
