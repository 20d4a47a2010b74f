"""Records every change to the workspace, for rules, diff and undo.

Every command loads this plugin, so the modules that read and copy files are imported only where they are used.
"""

from harness_host import (
    CHANGES,
    ContextProvider,
    Event,
    HostView,
    Middleware,
    Observer,
    Service,
    Session,
    events,
    hookimpl,
)
from harness_plugin_snapshots.commands import Commands
from harness_plugin_snapshots.settings import Settings
from harness_plugin_snapshots.watching import Attempts, Recording

__all__ = ["Settings"]


@hookimpl
def harness_services(settings: Settings) -> list[Service]:
    def create(session: Session) -> object:
        from harness_plugin_snapshots.log import ChangeLog

        return ChangeLog(session, settings) if session.workspace or session.files else None

    return [Service(CHANGES, create)]


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [Recording(), Attempts(settings.attempts)]


@hookimpl
def harness_context_providers() -> list[ContextProvider]:
    return [Commands()]


@hookimpl
def harness_observers(host: HostView) -> list[Observer]:
    def follow(event: Event) -> None:
        if event.type not in (events.SESSION_DELETED.name, events.SESSION_FORKED.name):
            return
        from harness_plugin_snapshots.store import Store

        if events.SESSION_FORKED.matches(event):
            Store(host.home).copy_session(event.data["source_uid"], event.data["uid"])
        else:
            Store(host.home).delete_session(event.data["uid"])

    return [Observer("snapshots", follow)]
