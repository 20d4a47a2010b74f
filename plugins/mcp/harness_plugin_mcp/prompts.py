"""A server's prompts, as slash commands."""

import asyncio
import re

from mcp import types

from harness_host import Command, Session, SetupError, ToolError, TransientError, shorten
from harness_plugin_mcp.connection import Connection
from harness_plugin_mcp.content import readable
from harness_plugin_mcp.link import ServerError

_WORD = re.compile(r'(?:(?P<name>[\w.-]+)=)?(?:"(?P<quoted>[^"]*)"(?!\S)|(?P<plain>\S+))')


def command_of(connection: Connection, prompt: types.Prompt) -> Command:
    """`/mcp__SERVER__PROMPT`, which starts a turn with the text that the server gives."""
    name = re.sub(r"[^\w-]", "_", f"mcp__{connection.name}__{prompt.name}")
    wanted = prompt.arguments or []
    hint = " ".join(each.name.upper() if each.required else f"[{each.name.upper()}]" for each in wanted)

    async def run(session: Session, text: str) -> str:
        given, rest = _arguments([each.name for each in wanted], text)
        if missing := [each.name for each in wanted if each.required and each.name not in given]:
            raise SetupError(f"/{name} needs {missing[0]}. Use /{name} {hint}")
        seconds = connection.server.timeout or connection.limits.tool_seconds
        try:
            async with asyncio.timeout(seconds):
                result = await connection.request(lambda client: client.get_prompt(prompt.name, given), session)
        except TimeoutError:
            raise SetupError(f"MCP server {connection.name} gave no prompt within {seconds:g} s.") from None
        except (ServerError, ToolError, TransientError) as error:
            raise SetupError(str(error)) from None
        return "\n\n".join(filter(None, [*map(_as_text, result.messages), rest]))

    description = shorten(prompt.description or prompt.title or prompt.name, 200)
    return Command(name, description, run, starts_turn=True, hint=hint)


def _arguments(names: list[str], text: str) -> tuple[dict[str, str], str]:
    """The values, by `name=value` or in order, and the text that is left. The last argument takes all that remains."""
    words = list(_WORD.finditer(text))
    given = {word["name"]: word["plain"] or word["quoted"] for word in words if word["name"] in names}
    rest = _WORD.sub(lambda word: "" if word["name"] in names else word[0], text).strip()
    free = [name for name in names if name not in given]
    for name in free:
        if word := _WORD.match(rest):
            end = len(rest) if name == free[-1] else word.end()
            is_quoted = end == word.end() and not word["name"] and not word["plain"]
            given[name], rest = word["quoted"] if is_quoted else rest[:end], rest[end:].lstrip()
    return given, rest


def _as_text(message: types.PromptMessage) -> str:
    part = readable(message.content)
    text = part if isinstance(part, str) else "[An image, which a command cannot carry]"
    return text if message.role == "user" else f"[The assistant's part]\n{text}"
