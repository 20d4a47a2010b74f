"""Modes: which effects an agent may have just now, and what it is told of that."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from harness_host import (
    Command,
    ContextProvider,
    Flag,
    Middleware,
    Options,
    OrchestrationResult,
    Rule,
    Session,
    SetupError,
    Tool,
    hookimpl,
    suggest,
)
from harness_plugin_mode.guard import Guard, SetMode
from harness_plugin_mode.modes import BUILT_IN, CHANGED, Mode, Modes


class Settings(Options):
    """The table `[plugins.mode]`."""

    mode: Annotated[str | None, Flag("--mode", "plan|execute")] = Field(
        default=None, description="The mode to start in. Plan mode only reads. [default: execute]"
    )
    modes: dict[str, Mode] = Field(default={}, description="Custom modes, by name.")

    @field_validator("mode")
    @classmethod
    def _in_lower_case(cls, name: str | None) -> str | None:
        return name and name.strip().lower()

    @field_validator("modes")
    @classmethod
    def _are_new(cls, modes: dict[str, Mode]) -> dict[str, Mode]:
        modes = {name.lower(): mode for name, mode in modes.items()}
        if taken := modes.keys() & BUILT_IN.keys():
            raise ValueError(f"{min(taken)} is built in. Give your mode another name")
        return modes

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.mode is not None and self.mode not in (known := BUILT_IN | self.modes):
            raise ValueError(f"there is no mode {self.mode!r}. {suggest(self.mode, known)}")
        return self


class Announcer(ContextProvider):
    """Tells the model its mode, and offers `/mode`."""

    name, guards = "mode", True

    def __init__(self, modes: Modes) -> None:
        self._modes = modes

    def note(self, session: Session) -> str | None:
        name = self._modes.current(session)
        if name == "execute" and all(event.data["mode"] == name for event in session.root.events(CHANGED)):
            return None  # the session has never been in another mode
        mode = self._modes[name]
        parts = [f"Mode: {name}.", mode.limits, mode.instructions]
        if name == "plan":
            can_ask = "set_mode" in session.tools and not session.parent
            parts.append('Then call set_mode("execute") with it.' if can_ask else "Give it as your answer.")
        return " ".join(filter(None, parts))

    def status(self, session: Session) -> str:
        return self._modes.current(session)

    def commands(self, session: Session) -> Iterable[Command]:
        return [Command("mode", "Show the mode, or switch it.", self._command, hint="|".join(self._modes.all))]

    async def _command(self, session: Session, text: str) -> str:
        if not (name := text.strip().lower()):
            return f"Mode: {self._modes.current(session)}. The modes are: {', '.join(self._modes.all)}."
        if name not in self._modes.all:
            raise SetupError(f"There is no mode {name!r}. {suggest(name, self._modes.all)}")
        self._modes.switch(session, name)
        await session.commit()
        return f"Mode: {name}."


class Opening(Middleware):
    """Records the mode that a run starts in, whatever its agents."""

    name = "mode"

    def __init__(self, modes: Modes) -> None:
        self._modes = modes

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        if not session.parent:
            self._modes.settle(session)
        return await call_next()


def _modes(settings: Settings) -> Modes:
    return Modes(settings.mode, settings.modes)


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Announcer(_modes(settings))]


@hookimpl
def harness_tools(settings: Settings) -> list[Tool]:
    return [SetMode(_modes(settings))]


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    return [Guard(_modes(settings))]


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [Opening(_modes(settings))]
