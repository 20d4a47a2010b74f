"""How much is approved without asking, and the slash command that changes that."""

from typing import TypedDict

from harness_host import Command, EventType, Session, SetupError, suggest

LEVELS = {
    "ask": "Only reading runs unasked.",
    "edits": "Reading and edits that can be undone run unasked.",
    "yes": "Every ordinary effect runs unasked.",
}


class LevelChanged(TypedDict):
    """The user switched the level."""

    level: str
    configured: str  # the level that the settings gave at the time


LEVEL_CHANGED = EventType[LevelChanged]("approval.level_changed")


class Levels:
    """The level of each session. Children have their root's."""

    def __init__(self, configured: str) -> None:
        self._configured = configured
        self.command = Command("approval", "Show what runs unasked, or switch that.", self._run, hint="|".join(LEVELS))

    def of(self, session: Session) -> str:
        """A switch lasts for the session, unless it is resumed with a flag for another level."""
        last = session.root.events(LEVEL_CHANGED)[-1:]
        return last[0].data["level"] if last and last[0].data["configured"] == self._configured else self._configured

    async def _run(self, session: Session, text: str) -> str:
        if level := text.strip().lower():
            if level not in LEVELS:
                raise SetupError(f"There is no level {level!r}. {suggest(level, LEVELS)}")
            session.root.append(LEVEL_CHANGED, LevelChanged(level=level, configured=self._configured))
            await session.root.commit()
        return f"Approval: {self.of(session)}. {LEVELS[self.of(session)]}"
