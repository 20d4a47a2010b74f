"""Finds the sessions that a chat can go back to."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from harness_host import SessionBusy, SessionClient, SetupError, shorten
from harness_host.cli import Launch

_SEARCHED = 300


async def recent(launch: Launch, most: int) -> AsyncIterator[tuple[str, str]]:
    """This workspace's sessions, newest first, each as its name and a line about it."""
    for info in await SessionClient(launch.store).asessions(_SEARCHED):
        with suppress(SetupError):  # it was built in code, or never had a turn
            if most and not info.parent:
                its = await launch.resumed(info.session)
                if its.workspace == launch.workspace and not its.flow_source:
                    when, most = time.strftime("%d %b %H:%M", time.localtime(info.updated)), most - 1
                    yield info.session, f"{info.session}  {when}  {info.status:11}  {shorten(info.task, 50)}"


async def stored(launch: Launch, name: str, workspace: Path | None = None) -> Launch:
    """The launch that the session began with, under this one's flags."""
    if owner := await launch.store.owner(name):
        raise SessionBusy(name, owner)
    return await launch.resumed(name, workspace)
