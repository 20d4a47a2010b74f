"""How many tokens the next request will have: the provider's last count, plus an estimate for what came since."""

import re
from collections.abc import Iterable

from harness_host import Failure, Key, Message, Session, to_json

_PER_MESSAGE = 6
_PER_FILE = 1600  # an image, or a PDF until the provider has counted it
_MARGIN = 1.2  # on text that the provider has not counted yet
_DENSEST = 4.0  # tokens for each unit, where a tokenizer spells out every byte
_TELLING = 200  # units; less new text than this says nothing about its density
_BY_AGENT = Key[dict[str, "Meter"]]("compaction.meters")


def text_units(text: str) -> int:
    """A unit is roughly a token: four ASCII characters, or one of any other."""
    narrow = len(text) if text.isascii() else len(text.encode("ascii", "ignore"))
    return narrow // 4 + len(text) - narrow


def units(message: Message) -> int:
    """The size of a message, which is measured once."""
    if (known := message.cache.get(__name__)) is None:
        calls = sum(text_units(call.name + to_json(call.arguments)) + _PER_MESSAGE for call in message.calls)
        files = len(message.images) + len(message.documents)
        known = text_units(message.text) + calls + _PER_FILE * files + _PER_MESSAGE
        message.cache[__name__] = known
    return int(known)


def total(messages: Iterable[Message]) -> int:
    """The size of the messages together, in units."""
    return sum(map(units, messages))


class Meter:
    """Follows one conversation. It looks at each message once, so a step costs the same however long the history."""

    _reported: int  # the provider's last count, if the history has only grown since
    _reported_units: int  # the same request, by our measure

    def __init__(self, session: Session) -> None:
        self._conversation = conversation = session.state.conversation
        self.prompt = text_units(conversation.system + to_json(conversation.tools))
        self.window = session.context_window  # lowered when the provider turns out to take less
        self.task: Message | None = None
        self._accepted = 0  # the largest request that the provider took, in tokens
        self._density = 1.0
        self._restart()
        self._recall(session)

    @staticmethod
    def of(session: Session) -> "Meter":
        meters, agent = session.local.setdefault(_BY_AGENT, {}), session.state.stage.agent
        meter = meters.get(agent) or meters.setdefault(agent, Meter(session))
        meter._count()
        return meter

    @property
    def rate(self) -> float:
        """Tokens to allow for each unit of new text."""
        return min(self._density, _DENSEST) * _MARGIN

    @property
    def tokens(self) -> int:
        return int(self._reported + (self.units - self._reported_units) * self.rate)

    def report(self, tokens: int) -> None:
        """Take the provider's count for the request as it was last measured."""
        if not self.units / 2 <= tokens <= self.window * 2:  # missing, cut short, or summed over several passes
            return
        added = self.units - self._reported_units
        if added >= _TELLING or not self._reported:
            self._density = max(1.0, tokens / self.units, (tokens - self._reported) / max(added, 1))
        self._reported, self._reported_units = tokens, self.units
        self._accepted = max(self._accepted, tokens)

    def overflowed(self, failure: Failure) -> None:
        """The provider refused the request, so it takes less than we took the request to be."""
        refused = min(self.window, self.tokens)
        stated = re.search(r"(?i)limit:? (\d[\d,]*?),? requested:? ~?(\d[\d,]*)", failure.message or "")
        limit, requested = (int(each.replace(",", "")) for each in stated.groups()) if stated else (0, 0)
        if 0 < limit < requested:  # an account's tokens per minute, which the service may count in its own way
            self.window = min(limit, refused * limit // requested)
            return
        self.window = self._accepted if refused * 0.75 < self._accepted < refused else int(refused * 0.75)

    def facts(self) -> dict[str, float]:
        """What a compaction stores, so that `_recall` finds it."""
        return {"density": round(self._density, 3)}

    def _restart(self) -> None:
        self._messages, self._counted, self.units = self._conversation.messages, 0, self.prompt
        self._reported, self._reported_units = 0, 0

    def _count(self, end: int | None = None) -> None:
        if self._messages is not self._conversation.messages:  # compacted, by us or by another plugin
            self._restart()
        for message in self._messages[self._counted : end]:
            self._counted += 1
            self.units += units(message)
            if message.source == "task":
                self.task = message

    def _recall(self, session: Session) -> None:
        """In a session that was taken up again, start from the last count in the journal."""
        if not (replies := session.events("model_replied")):
            return
        compactions, reply = session.events("compacted"), replies[-1]
        if compactions and compactions[-1].seq > reply.seq:
            self._density = compactions[-1].data.get("density", 1.0)
            return
        last = max((index for index, each in enumerate(self._messages) if each.role == "assistant"), default=None)
        if last is not None and self._messages[last] == Message.from_dict(reply.data["message"]):
            self._count(last)
            self.report(reply.data["usage"].get("input_tokens", 0))
