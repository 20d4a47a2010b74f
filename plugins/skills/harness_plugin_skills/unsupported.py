"""Names what Claude Code would act on and this host does not, so that nothing is ignored without a word."""

from collections.abc import Iterator
from pathlib import Path

from harness_host import HostView
from harness_host.skills import Skill, Snapshot, our_tools, read_manifest

_SKILL_KEYS = ("model", "effort", "context", "agent", "hooks", "paths", "shell", "arguments", "disallowed-tools")
_AGENT_KEYS = ("permissionMode", "hooks", "mcpServers", "skills", "memory", "isolation", "effort", "initialPrompt")
_PLUGIN_FILES = ("hooks/hooks.json", ".mcp.json", ".lsp.json", "output-styles", "settings.json", "bin")
_MANIFEST_KEYS = ("hooks", "mcpServers", "lspServers", "outputStyles", "commands", "agents")
_CLAUDE_FILES = ("rules", "output-styles", "plugins/installed_plugins.json")
_MISSING_TOOLS = ("WebSearch", "NotebookEdit", "LSP")
_NAMED = 5  # files for each finding


def remarks(skill: Skill, snapshot: Snapshot, host: HostView, workspace: Path) -> Iterator[str]:
    """What in a skill, command or agent has no effect."""
    keys = _AGENT_KEYS if skill.kind == "agent" else _SKILL_KEYS
    yield from (f"The key `{key}` is not supported." for key in keys if key.lower() in skill.fields)
    if skill.kind != "agent":
        if skill.allowed_tools and not snapshot.is_trusted(skill, host, workspace):
            yield "Its allowed-tools do not count until `harness trust` covers it."
        return
    if (model := str(skill.fields.get("model") or "inherit")) != "inherit":
        if ":" not in model:
            yield f"The model {model!r} is not a spec such as anthropic:NAME, so the parent's is used."
        elif not snapshot.is_trusted(skill, host, workspace):
            yield "Its model does not count until `harness trust` covers it."
    for entry in skill.tool_list("tools"):
        names, patterns = our_tools(entry)
        if entry in _MISSING_TOOLS or not (names or entry == "*"):
            yield f"The tool {entry} is not supported."
        elif patterns and names[0] != "shell":
            yield f"Only Bash takes a pattern, so the agent goes without {entry}."


def findings(snapshot: Snapshot, host: HostView, workspace: Path) -> Iterator[str]:
    """A line for each thing that is present and has no effect."""
    for top in dict.fromkeys((workspace / ".claude", Path.home() / ".claude")):
        yield from (f"{top / name} is not supported." for name in _CLAUDE_FILES if (top / name).exists())
    for name, root in snapshot.bundles:
        parts = [file for file in _PLUGIN_FILES if (root / file).exists()]
        parts += (f"`{key}` in plugin.json" for key in read_manifest(root) if key in _MANIFEST_KEYS)
        if parts:
            yield f"Not supported in the Claude Code plugin {name}: {', '.join(parts)}."
    by_remark: dict[str, list[str]] = {}
    for skill in (*snapshot.skills.values(), *snapshot.agents.values()):
        for remark in remarks(skill, snapshot, host, workspace):
            by_remark.setdefault(remark, []).append(skill.name)
    for remark, names in by_remark.items():
        more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
        yield f"{', '.join(names[:_NAMED])}{more}: {remark}"
