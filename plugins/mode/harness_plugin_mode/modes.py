"""The modes, and which one a session is in. That is the root's: a child has no mode of its own."""

from collections.abc import Mapping
from typing import Literal, TypedDict

from pydantic import Field

from harness_host import EFFECTS, EventType, Key, Options, Session


class ModeChanged(TypedDict):
    """The session entered a mode."""

    mode: str
    effects: list[str]
    configured: str | None  # the mode that the settings gave at the time


CHANGED = EventType[ModeChanged]("mode.changed")
_SETTLED = Key[bool]("mode.settled")  # whether this process has applied the configured mode


class Mode(Options):
    """A `[plugins.mode.modes.NAME]` table."""

    effects: list[Literal["read", "write", "exec", "network"]] = Field(description="The effects that calls may have.")
    instructions: str = Field(default="", description="What the model is told while the mode holds.")

    @property
    def limits(self) -> str:
        """What the model is told that it cannot do."""
        refused = sorted(EFFECTS.difference(self.effects))
        if not refused:
            return "Every tool may be used."
        may_look = "read" in self.effects and "exec" in refused
        return f"Calls with these effects are refused: {', '.join(refused)}." + (
            " Commands that only read still run." if may_look else ""
        )


# Not validated, so that a run without settings for modes never builds the schema.
BUILT_IN = {
    "execute": Mode.model_construct(effects=["read", "write", "exec", "network"], instructions=""),
    "plan": Mode.model_construct(effects=["read"], instructions="Change nothing: investigate, and work out a plan."),
}
_UNDEFINED = Mode.model_construct(effects=["read"], instructions="This mode is no longer defined.")


class Modes:
    """The known modes, and the one that each session is in."""

    def __init__(self, configured: str | None, custom: Mapping[str, Mode]) -> None:
        self._configured, self.all = configured, BUILT_IN | dict(custom)

    def __getitem__(self, name: str) -> Mode:
        """A mode that is no longer in the settings allows only reading."""
        return self.all.get(name, _UNDEFINED)

    def current(self, session: Session) -> str:
        """The name of the session's mode."""
        root = session.root
        events = root.events(CHANGED)
        recorded = events[-1].data["mode"] if events else "execute"
        return recorded if _SETTLED in root.local else self._configured or recorded

    def settle(self, root: Session) -> None:
        """Enter the configured mode, once a process. A resumed turn keeps its mode if the setting is the same."""
        if _SETTLED in root.local:
            return
        events, resumes = root.events(CHANGED), root.events("resumed")
        is_resumed = bool(resumes) and resumes[-1].seq > root.events("turn_started")[-1].seq
        if self._configured and not (is_resumed and events and events[-1].data["configured"] == self._configured):
            self.switch(root, self._configured)
        root.local[_SETTLED] = True

    def switch(self, session: Session, name: str) -> None:
        """Put the session's root, and so all its children, in that mode."""
        root = session.root
        root.local[_SETTLED] = True
        root.append(CHANGED, ModeChanged(mode=name, effects=[*self[name].effects], configured=self._configured))
