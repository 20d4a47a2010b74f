"""Puts a request to the human at the terminal."""

import asyncio
import signal
from dataclasses import replace

from prompt_toolkit import PromptSession
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output
from prompt_toolkit.validation import Validator
from rich.console import Console, Group
from rich.text import Text

from harness_host import Decision, HITLRequest
from harness_plugin_chat import render

# The key, its label, the other words for it, and what it decides.
_ANSWERS = (
    ("y", "yes", ("yes", "approve"), Decision("approve")),
    ("a", "always this call", ("always",), Decision("always")),
    ("t", "always this tool", ("tool",), Decision("always", covers="tool")),
    ("p", "always PATTERN", ("pattern",), Decision("always", covers="")),
    ("n", "no", ("no", "deny"), Decision("deny")),
    ("r", "retry", ("retry",), Decision("retry")),
    ("s", "skip", ("skip",), Decision("skip")),
    ("q", "stop the run", ("stop", "abort"), Decision("abort")),
)


def decision_of(answer: str, request: HITLRequest) -> Decision | None:
    """What a typed line decides, if anything."""
    if request.kind == "question":
        return Decision("approve", answer.strip()) if answer.strip() else None
    first, _, rest = answer.strip().partition(" ")
    word, rest = first.lower().rstrip(",.:"), rest.strip()
    for key, _, words, decision in _ANSWERS:
        if decision.choice not in request.choices:
            continue
        if decision.choice == "always" and word.removesuffix("!") in (key, *words):
            # Only a pattern may follow, so that a sentence such as "a better way is ..." grants nothing.
            if bool(rest) == bool(decision.covers):
                return None
            return replace(decision, covers=decision.covers or rest, scope="workspace" if "!" in word else "session")
        if word in (key, *words):
            return replace(decision, note=rest)
    return None


def _menu(request: HITLRequest) -> Text:
    if request.kind == "question":
        return Text("Type your answer.", "dim")
    offered = [(key, label) for key, label, _, decision in _ANSWERS if decision.choice in request.choices]
    menu = Text("   ").join(Text.assemble((key, "bold yellow"), f" {label}") for key, label in offered)
    notes = "A note may follow y or n." if "approve" in request.choices else "A note may follow."
    lasting = " a!, t! and p! outlast this session." if "always" in request.choices else ""
    return menu.append(f"\n{notes}{lasting}", "dim")


async def ask(console: Console, request: HITLRequest) -> Decision | None:
    """At the end of input there is no decision, and the run waits."""
    keyboard, keys = create_input(), KeyBindings()
    keys.add("escape")(lambda event: event.app.exit(exception=InterruptedError))
    with keyboard.raw_mode():
        # What was typed before the question appeared is no answer to it.
        while keyboard.read_keys():
            pass
        clear_typeahead(keyboard)
        console.print(render.Safe(Group(render.request(request), render.Marked(" ", "", _menu(request)))))
        prompt = PromptSession[str](
            [("ansiyellow bold", "? ")],
            input=keyboard,
            key_bindings=keys,
            output=create_output(console.file),  # type: ignore[arg-type]
            validator=Validator.from_callable(
                lambda answer: decision_of(answer, request) is not None,
                "Type your answer." if request.kind == "question" else "Type one of the letters above, then Enter.",
                move_cursor_to_end=True,
            ),
            validate_while_typing=False,
            interrupt_exception=InterruptedError,
        )
        try:
            return decision_of(await prompt.prompt_async(handle_sigint=False), request)
        except InterruptedError:
            signal.raise_signal(signal.SIGINT)  # whoever runs the turn cancels it, as for Ctrl-C at any other time
            await asyncio.sleep(5)
        except EOFError:
            pass
    return None
