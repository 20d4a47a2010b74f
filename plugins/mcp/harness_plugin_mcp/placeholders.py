"""Fills the placeholders of a server's entry. An entry with one left over is not used, so it is never sent."""

import os
import re
from pathlib import Path

from harness_host import HarnessError
from harness_plugin_mcp.settings import Server

_IN_BRACES = (
    r"\$\{input:(?P<input>[^}]+)\}|\$\{(?:env:)?(?P<name>\w+)(?::-(?P<default>[^}]*))?\}|\{env:(?P<opencode>\w+)\}"
)
# Only as the last word of a header or a variable: in arguments, these forms may be meant for a shell.
_BARE = r"(?<!\S)(?:\$(?P<posix>[A-Z_][A-Z0-9_]*)|%(?P<windows>[A-Z_][A-Z0-9_]*)%)$"
# What a manual leaves for its reader to replace, such as YOUR_API_KEY or <token>.
_CREDENTIAL = r"(?:key|token|secret|password|pat)"
_SAMPLE = rf"(?i:<[\w -]{{0,60}}{_CREDENTIAL}(?:[ _-]here)?>|\byour[_-][\w-]{{0,60}}?{_CREDENTIAL}(?:[_-]here)?\b)"
_OF_ANOTHER_CLIENT = r"\$\{[^}]{0,200}\}+|\{\{[^}]{0,200}\}\}|\{file:[^}]{0,200}\}"
_SECRET_NAME = re.compile("(?i)key|token|secret|passw|auth|credential|cookie|^MCP_INPUT_")


class Unfilled(HarnessError):
    """The entry has a placeholder with no value."""


def filled(server: Server, workspace: Path | None) -> tuple[Server, set[str]]:
    """The entry with its placeholders filled, and the values that no message may show. Raises `Unfilled`."""
    variables = {**os.environ, "workspaceFolder": str(workspace or Path.cwd()), "userHome": str(Path.home())}
    secrets: set[str] = set()

    def noted(key: str, value: str) -> str:
        if _SECRET_NAME.search(key):
            secrets.add(value.rpartition(" ")[2])
        return value

    def look_up(match: re.Match[str]) -> str:
        found = {kind: text for kind, text in match.groupdict().items() if text is not None}
        default = found.pop("default", None)
        kind, name = found.popitem()
        if kind == "input":
            name = "MCP_INPUT_" + re.sub(r"\W", "_", name).upper()
        if (value := variables.get(name) or default) is None:
            raise Unfilled(f"it needs the variable {name}, for {match[0]}. Set that variable.")
        return noted(name, value)

    def fill(place: str, text: str, known: str = _IN_BRACES, unknown: str = f"{_SAMPLE}|{_OF_ANOTHER_CLIENT}") -> str:
        if left := re.search(unknown, re.sub(known, "", text)):
            raise Unfilled(f"its `{place}` has the placeholder {left[0]}. Write ${{VARIABLE}} there, and set that.")
        return re.sub(known, look_up, text)

    def fill_table(place: str, table: dict[str, str]) -> dict[str, str]:
        return {key: noted(key, fill(place, text, f"{_IN_BRACES}|{_BARE}")) for key, text in table.items()}

    oauth = {key: text for key, text in server.oauth if isinstance(text, str)}
    update = {
        **{key: fill(key, text) for key in ("command", "cwd", "url") if (text := getattr(server, key))},
        "args": [fill("args", each, unknown=_SAMPLE) for each in server.args],
        "env": fill_table("env", server.env),
        "headers": fill_table("headers", server.headers),
        "oauth": server.oauth.model_copy(update=fill_table("oauth", oauth)),
    }
    return server.model_copy(update=update), {secret for secret in secrets if len(secret) >= 4}
