"""What both examples share: the shop's tools, and a `Verifier` with the history of one run."""

import asyncio
from pathlib import Path
from typing import Any

from harness_plugin_kit import rules_from

from harness_host import Finding, History, PastCall, Verifier

VERIFIER = Verifier(rules_from(Path(__file__).with_name("rules.toml")))  # beside the installed rules


def get_order(id: int) -> dict[str, Any]:
    """Look an order up."""
    return {"id": id, "card": "visa"}


def refund(card: str) -> str:
    """Refund the order to a card."""
    print(f"Refunded to {card}.")
    return "Refunded."


class Guard:
    """Each method returns the rules' objections as text, which is empty if there are none."""

    def __init__(self, task: str) -> None:
        self._task, self._calls = task, dict[str, PastCall]()
        self._one_at_a_time = asyncio.Lock()  # so that a limit also holds for parallel calls

    async def before_call(self, id: str, tool: str, arguments: dict[str, Any]) -> str:
        async with self._one_at_a_time:
            if not (objections := _objections(await VERIFIER.acall(tool, arguments, self._history(id)))):
                self._calls[id] = PastCall(tool, arguments, ok=None)
            return objections

    async def after_call(self, id: str, result: Any) -> str:
        call = self._calls[id] = PastCall(self._calls[id].tool, self._calls[id].arguments, result)
        return _objections(await VERIFIER.aresult(call.tool, call.arguments, result, self._history(id)))

    async def on_answer(self, answer: str) -> str:
        return _objections(await VERIFIER.aanswer(answer, self._history()))

    def _history(self, without: str = "") -> History:
        return History([call for id, call in self._calls.items() if id != without], last_user_message=self._task)


def _objections(findings: list[Finding]) -> str:
    return "\n".join(str(finding) for finding in findings if finding.failed or finding.status == "ask")
