"""The plugin's hooks. They are not in `__init__`, which must not import the host."""

import shutil

from harness_host import Event, HostView, Observer, events, hookimpl


@hookimpl
def harness_observers(host: HostView) -> list[Observer]:
    def forget_backlog(event: Event) -> None:
        """A client that was killed leaves the events of its last calls, which go with their session."""
        if events.SESSION_DELETED.matches(event):
            for folder in host.home.glob("hook/*"):
                if folder.name == event.session:
                    shutil.rmtree(folder)

    return [Observer("hook", forget_backlog)]
