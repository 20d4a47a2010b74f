"""The last turn in Markdown, for a pull request or a CI job's summary.

Whatever a task, a model, a rule or a file's name says goes into a code span or a code block. There it can make no
link, image, heading, HTML or mention of a person.
"""

import re
from collections.abc import Iterator

from harness_host import Store, counted, head_and_tail, printable, shorten
from harness_plugin_report.account import Account
from harness_plugin_report.entries import duration

_MARKS = {"good": "✅", "bad": "❌", "warn": "⚠️", "plain": "⏳"}
_ORDER = ("error", "fail", "unchecked", "warn", "pass", "refused", "put right", "started afresh", "no longer applies")
# Together these keep it within the 65,536 characters of a comment on GitHub.
_LONGEST_BLOCK = 2000
_LONGEST_SPAN = 200
_MOST_ITEMS = 30


async def export(store: Store, session: str) -> bytes:
    """The verdicts and changes of the session's last turn, as Markdown."""
    return ("\n\n".join(_parts(await Account.read(store, session))) + "\n").encode()


def _parts(account: Account) -> Iterator[str]:
    result = account.result
    yield f"## {_MARKS[account.tone]} {account.verdict}"
    yield account.explanation if result.success else f"Reason: {_span(result.reason or result.status)}"
    texts = {
        "Task": result.task,
        "Answer": result.answer,
        "Why": result.error,
        "Last answer, which was not accepted": result.unverified_answer,
    }
    for title, text in texts.items():
        if text:
            yield f"**{title}**\n\n{_block(text)}"
    verdicts = sorted(dict.fromkeys(_verdicts(account)), key=lambda verdict: _ORDER.index(verdict[0]))
    yield from _list("Rules", [f"**{status}** {_span(said)}" for status, said in verdicts])
    yield from _list("Changes", [f"{each['kind']} {_span(each['path'])}" for each in result.changes])
    yield from _list("Waits for a human", [_span(request.message) for request in result.pending], most=5)
    unknown = [_span(letter.tool) for letter in result.dead_letters if letter.outcome == "unknown"]
    yield from _list("Calls whose outcome is unknown", list(dict.fromkeys(unknown)), most=5)
    facts = [f"Session {_span(result.session)}", counted(result.total_steps, "step"), duration(result.elapsed_seconds)]
    if result.usage.total_tokens:
        facts.append(counted(result.usage.total_tokens, "token"))
    if result.usage.cost:
        facts.append(f"${result.usage.cost:.4f}")
    yield " · ".join(facts)


def _verdicts(account: Account) -> Iterator[tuple[str, str]]:
    yield from ((each.status, str(each)) for each in account.result.verification if not each.failed)
    for correction in account.last_corrections:
        for each in correction.findings:
            words = {"not put right": each.status, "did not run": "refused"}
            yield words.get(correction.outcome, correction.outcome), str(each)


def _list(title: str, items: list[str], most: int = _MOST_ITEMS) -> Iterator[str]:
    if len(items) > most:
        items = [*items[:most], f"and {len(items) - most:,} more"]
    if items:
        yield f"**{title}**\n\n" + "\n".join(f"- {item}" for item in items)


def _span(text: str) -> str:
    text = shorten(printable(text[: _LONGEST_SPAN * 4]), _LONGEST_SPAN)
    return f"{(ticks := _ticks(text, 1))} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _block(text: str) -> str:
    text = head_and_tail(printable(text), _LONGEST_BLOCK)
    return f"{(ticks := _ticks(text, 3))}text\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    """More backticks in a row than the text has, so that it cannot end its own quotation."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
