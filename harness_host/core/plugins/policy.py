"""`require`: whether a plugin that the settings insist on is in force, and not weakened."""

from collections.abc import Mapping

from harness_host.core.plugins.loader import Plugin
from harness_host.core.plugins.settings import combine
from harness_host.core.spec.host import HostSettings, Layer


def check_requirement(
    line: str, layer: Layer, plugins: Mapping[str, Plugin], settings: HostSettings
) -> tuple[Plugin | None, str | None]:
    """The plugin that a line of `require` in `layer` names, and why it does not meet that line, if it does not."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        wanted = Requirement(line)
    except InvalidRequirement:
        return None, 'that is not a requirement such as "acme>=2"'
    plugin = plugins.get(wanted.name) or plugins.get(wanted.name.removeprefix("harness-plugin-"))
    if not plugin:
        return None, "it is not installed"
    if plugin.status != "loaded":
        return plugin, "it is disabled" if plugin.status == "disabled" else "it failed to load"
    if not wanted.specifier.contains(plugin.version, prereleases=True):
        return plugin, f"version {plugin.version} is installed"
    return plugin, _weakening(plugin, layer, settings)


def _weakening(plugin: Plugin, layer: Layer, settings: HostSettings) -> str | None:
    if plugin.name in settings.shadow:
        return "`shadow` makes its rules only warn"
    names = {getattr(record, "name", None) for records in plugin.records.values() for record in records}
    for name, winner in settings.prefer.items():
        if winner != plugin.name and name in names:
            return f"`prefer` replaces its {name}"
    if plugin.records.get("harness_termination_conditions") and not settings.loop.enable_terminator:
        return "enable_terminator is off"
    pinned = layer.values.get("plugins", {}).get(plugin.name, {})
    expected = combine(plugin.settings_model, [Layer("", settings.plugins.get(plugin.name, {}) | pinned)])
    for key in pinned:
        want, have = getattr(expected, key, None), getattr(plugin.settings, key, None)
        if want != have and not (isinstance(have, list) and all(item in have for item in want or ())):
            return f"its setting {key} is overridden"
    return None
