"""How things look. All of it reaches the terminal through `Safe`."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.panel import Panel
from rich.segment import Segment
from rich.text import Text

from harness_host import HITLRequest, OrchestrationResult, Usage, as_text, counted, printable, shorten, to_json

GAP = Text()  # a blank line, unless there is one already

_LONGEST_MARKDOWN = 100_000  # characters; more would take seconds to lay out, and is shown as it is
_TODO_MARKS = {"done": ("✓", "dim"), "in_progress": ("▸", "bold cyan"), "pending": ("○", "")}
_DIFF_STYLES = {"+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}
_CHANGES_SHOWN = 8


class Safe:
    """Spells out control characters after rendering too, since Markdown can make them from entities."""

    def __init__(self, inner: RenderableType, *, last_lines: int | None = None) -> None:
        self._inner, self._last_lines = inner, last_lines

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(self._inner, options.update(height=None), pad=False)
        for line in lines[-self._last_lines :] if self._last_lines else lines:
            while line and not line[-1].text.strip():  # padding would wrap when the window is made narrower
                line.pop()
            yield from (Segment(printable(segment.text), segment.style) for segment in line)
            yield Segment.line()


class Marked:
    """Something with a mark in the margin of its first line."""

    def __init__(self, mark: str, style: str, inner: RenderableType) -> None:
        self._mark, self._style, self._inner = f"{mark} ", style, inner

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        margin = Segment(self._mark, console.get_style(self._style or "none"))
        room = options.update(width=max(options.max_width - len(self._mark), 1), height=None)
        for line in console.render_lines(self._inner, room, pad=False):
            if margin.style is None or any(segment.text.strip() for segment in line):  # no blank first line
                yield from (margin, *line, Segment.line())
                margin = Segment(" " * len(self._mark))


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style, overflow="fold")


def line(*parts: str | tuple[str, str]) -> Text:
    """One line, cut to the width."""
    pieces = (text(part) if isinstance(part, str) else text(*part) for part in parts)
    return Text.assemble(*pieces, no_wrap=True, overflow="ellipsis")


def markdown(source: str) -> RenderableType:
    if len(source) > _LONGEST_MARKDOWN:
        return text(source)
    from harness_plugin_chat.prose import Prose

    return Prose(printable(source))


def ending_of(source: str, characters: int = 4000) -> str:
    """The end of some Markdown, which is all that fits on a screen, still inside the code block that it was in."""
    if len(source) <= characters:
        return source
    cut = source.find("\n", len(source) - characters, len(source) - characters // 2) + 1 or len(source) - characters
    is_in_code = source.count("```", 0, cut) % 2
    return f"```\n{source[cut:]}" if is_in_code else source[cut:]


def call(tool: str, arguments: Mapping[str, Any], agent: str = "", after: str = "") -> Text:
    """The first argument is what the call is about. Of the others, only the short ones are shown."""
    (_, first), *rest = [(key, as_text(value)) for key, value in arguments.items()] or [("", "")]
    others = "".join(f"  {key}={shorten(value)}" for key, value in rest if len(value) <= 40 and "\n" not in value)
    subject = "" if first.startswith("[{") else f" {shorten(first, 200)}".rstrip()
    return line((agent and f"{agent} › ", "magenta"), (shorten(tool, 64), "bold"), subject, (others + after, "dim"))


def excerpt(output: str, most: int = 3) -> RenderableType:
    lines = output.strip("\n").split("\n")
    shown = lines if len(lines) <= most + 1 else lines[:most]
    more = [f"… {len(lines) - len(shown):,} more lines"] if len(shown) < len(lines) else []
    return Group(*(line((each[:400].rstrip("\r").expandtabs(4), "dim")) for each in shown + more))


def diff(source: str, most: int | None = None) -> Text:
    lines = source.rstrip("\n").split("\n")
    styled = [
        text(each, next((style for sign, style in _DIFF_STYLES.items() if each.startswith(sign)), ""))
        for each in (each.removesuffix("\r") for each in lines[:most])
    ]
    more = [text(f"… {len(lines) - len(styled):,} more lines", "dim")] if len(styled) < len(lines) else []
    return Text("\n", overflow="fold").join(styled + more)


def todos(items: Sequence[Mapping[str, str]]) -> RenderableType:
    marked = ((*_TODO_MARKS.get(item["status"], _TODO_MARKS["pending"]), item["title"]) for item in items)
    return Group(*(line((f"  {mark} {shorten(title, 200)}", style)) for mark, style, title in marked))


def request(asked: HITLRequest) -> RenderableType:
    """All that a human needs in order to decide. Nothing is cut or interpreted: the decision covers all of it."""
    parts = [text(asked.message, "bold")]
    if asked.preview:
        is_diff = asked.preview.startswith("--- ") and "exec" not in (asked.action or {}).get("effects", ())
        parts.append(diff(asked.preview) if is_diff else text(asked.preview))
    elif asked.call:
        parts.append(text(f"{asked.tool} {to_json(asked.arguments)}"))
    if caution := (asked.action or {}).get("caution"):
        parts.append(text(caution, "yellow"))
    title = asked.kind.capitalize() + (f" for {asked.agent}" if asked.asker != asked.session else "")
    return Panel(
        Text("\n\n", overflow="fold").join(parts), title=text(title), title_align="left", border_style="yellow"
    )


def spending(usage: Usage) -> list[str]:
    """The tokens and the cost, where they are known."""
    tokens = [counted(usage.total_tokens, "token")] if usage.total_tokens else []
    return [*tokens, f"${usage.cost:.4f}"] if usage.cost else tokens


def outcome(result: OrchestrationResult) -> RenderableType:
    """How a turn ended. Only one that a rule has verified gets a tick."""
    if result.success:
        mark, style, how = ("✓", "green", ", verified") if result.verified else ("○", "yellow", ", not verified")
    else:
        mark, style = ("✗", "red") if result.status == "failed" else ("■", "yellow")
        how = "" if result.reason == result.status else f": {result.reason}".replace("_", " ")
    facts = [counted(result.total_steps, "step"), f"{result.elapsed_seconds:.1f} s", *spending(result.usage)]
    lines: list[RenderableType] = [line((result.status + how, style), (" · " + " · ".join(facts), "dim"))]
    if result.status in ("failed", "stopped"):
        lines += [text(result.error)] if result.error else []
        if result.unverified_answer:
            lines += [text("The last answer, which was not accepted:", "yellow"), excerpt(result.unverified_answer)]
    changes = result.changes
    lines += (line((f"{each['kind']} ", "dim"), each["path"]) for each in changes[:_CHANGES_SHOWN])
    if changes[_CHANGES_SHOWN:]:
        lines.append(text(f"… {counted(len(changes) - _CHANGES_SHOWN, 'more file')}", "dim"))
    lines += (text(f"Source: {source.get('title', '')} {source['url']}", "dim") for source in result.sources)
    if result.status in ("waiting", "interrupted") or result.reason == "model_error":
        lines.append(text("/continue takes it up again, or type a message.", "dim"))
    return Marked(mark, style, Group(*lines))
