"""The modes, and which one a session is in. That is the root's: a child has no mode of its own."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from harness_host import EFFECTS, Options, Session

CHANGED = "mode.changed"
_SETTLED = "mode.settled"


class Mode(Options):
    effects: list[Literal["read", "write", "exec", "network"]] = Field(description="The effects that calls may have.")
    instructions: str = Field(default="", description="What the model is told while the mode holds.")

    @property
    def limits(self) -> str:
        refused = sorted(EFFECTS.difference(self.effects))
        return f"Calls with these effects are refused: {', '.join(refused)}." if refused else "Every tool may be used."


# Not validated, so that a run without settings for modes never builds the schema.
BUILT_IN = {
    "execute": Mode.model_construct(effects=["read", "write", "exec", "network"], instructions=""),
    "plan": Mode.model_construct(effects=["read"], instructions="Change nothing: investigate, and work out a plan."),
}
_UNDEFINED = Mode.model_construct(effects=["read"], instructions="This mode is no longer defined.")


class Modes:
    def __init__(self, configured: str | None, custom: Mapping[str, Mode]) -> None:
        self._configured, self.all = configured, BUILT_IN | dict(custom)

    def __getitem__(self, name: str) -> Mode:
        """A session may outlive the settings that defined its mode, and must not be set free by that."""
        return self.all.get(name, _UNDEFINED)

    def current(self, session: Session) -> str:
        root = session.root
        events = root.events(CHANGED)
        recorded: str = events[-1].data["mode"] if events else "execute"
        return recorded if _SETTLED in root.local else self._configured or recorded

    def settle(self, root: Session) -> None:
        """The setting applies when a process starts a turn. A resumed turn keeps its mode, unless that is new."""
        if _SETTLED in root.local:
            return
        events, resumes = root.events(CHANGED), root.events("resumed")
        is_resumed = bool(resumes) and resumes[-1].seq > root.events("turn_started")[-1].seq
        if self._configured and not (is_resumed and events and events[-1].data["configured"] == self._configured):
            self.switch(root, self._configured)
        root.local[_SETTLED] = True

    def switch(self, session: Session, name: str) -> None:
        root = session.root
        root.local[_SETTLED] = True
        root.append(CHANGED, {"mode": name, "effects": self[name].effects, "configured": self._configured})
