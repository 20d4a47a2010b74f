"""Finds the servers that a session should have."""

from collections.abc import Iterator
from pathlib import Path

from harness_host import HostView, SetupError, read_config
from harness_plugin_mcp.files import servers_in
from harness_plugin_mcp.settings import Server, Settings

WORKSPACE_FILE = ".mcp.json"


def configured(settings: Settings, host: HostView, workspace: Path | None) -> dict[str, Server]:
    """The servers that are switched on, by name. Raises `SetupError` for a bad or untrusted file."""
    servers: dict[str, Server] = {}
    for file, needs_trust in dict(_files(settings, host, workspace)).items():
        content = read_config(file, host.settings.limits.config_bytes)
        if workspace and needs_trust and not host.trust(workspace).covers(content):
            raise SetupError(
                f"{file} is not trusted, or has changed since it was. It can run commands: read it, then run "
                "`harness trust`, or name it with --mcp-config. To go on without it, use --disable mcp."
            )
        servers |= servers_in(file, content)
    return {name: server for name, server in sorted((servers | settings.servers).items()) if server.is_on}


def _files(settings: Settings, host: HostView, workspace: Path | None) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it needs trust: it does if the workspace chose it, and not the user."""
    by_workspace: set[Path] = set()
    if workspace:
        if (workspace / WORKSPACE_FILE).is_file():
            yield (workspace / WORKSPACE_FILE).resolve(), True
        for layer in host.layers:
            if layer.is_file and Path(layer.source) == workspace / "harness.toml":
                by_workspace.update(map(Path, layer.values.get("plugins", {}).get("mcp", {}).get("config", ())))
    for named in settings.config:
        if workspace and named in by_workspace:
            file = (workspace / named.expanduser()).resolve()
            yield file, file.is_relative_to(workspace)
        else:
            yield named.expanduser().resolve(), False
