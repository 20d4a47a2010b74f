"""`harness backtest`."""

from collections.abc import Sequence

import click

from harness_host import ContextProvider, SetupError, Store
from harness_host.cli import Launch, interruptible, json_option, place_options, print_json, say
from harness_plugin_kit.common import NOTHING_CHECKED, chosen_rules, counted, rule_option, sound_host, with_progress
from harness_plugin_kit.replay import Objection, Replay

_CONSEQUENCES = {
    "task": "would have refused the task",
    "tool_call": "would have blocked",
    "tool_result": "would have rejected the result of",
    "answer": "would have rejected the answer",
    "step": "would have stopped the run before",
    "ask": "would have asked a human about",
    "warn": "would have warned of",
    "error": "broke on",
}


@click.command()
@click.argument("sessions", metavar="[SESSION]...", nargs=-1)
@rule_option
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the N latest sessions.")
@json_option
@place_options
def backtest(launch: Launch, sessions: Sequence[str], names: Sequence[str], last: int | None, as_json: bool) -> None:
    """Show what today's rules and conditions would have stopped in stored sessions.

    No model or tool is called. Exits with 1 if something that went through then would not now, and with 5 if
    nothing could be replayed.
    """
    if sessions and last:
        raise click.UsageError("Name sessions or give --last, not both.")
    host = sound_host(launch)
    replay = Replay(host, chosen_rules(host, names), with_conditions=not names)
    count, objections = interruptible(_replay_all(replay, launch.store, sessions, last))
    skipped = replay.not_replayable
    for name, provider in host.providers.items() if not names else ():
        if type(provider).rules is not ContextProvider.rules:
            skipped.setdefault(name, "a provider's rules exist only in a live session")
    if as_json:
        listed = [{"rule": name, "reason": reason} for name, reason in skipped.items()]
        print_json({"sessions": count, "checks": replay.checks, "objections": objections, "not_replayable": listed})
    else:
        for each in objections:
            say(_described(each))
        for reason in dict.fromkeys(skipped.values()):
            say(f"Not replayable: {', '.join(name for name in skipped if skipped[name] == reason)} ({reason})")
    changed = {each.session for each in objections if each.new and each.status != "warn"}
    replayed = f"{counted(count, 'session')} replayed, with {counted(replay.checks, 'check')}"
    say(f"{replayed}: {len(changed):,} would have gone otherwise.", err=True)
    raise click.exceptions.Exit(1 if changed else 0 if replay.checks else NOTHING_CHECKED)


async def _replay_all(
    replay: Replay, store: Store, sessions: Sequence[str], last: int | None
) -> tuple[int, list[Objection]]:
    chosen = list(dict.fromkeys(sessions)) or [info.session for info in reversed(await store.sessions(last))]
    objections = []
    for session in with_progress(chosen, "Replaying"):
        if events := await store.read(session):
            objections += [each async for each in replay.objections(events)]
        elif sessions:
            raise SetupError(f"There is no session {session!r} in this store. `harness sessions` lists them.")
    return len(chosen), objections


def _described(each: Objection) -> str:
    consequence = _CONSEQUENCES.get(each.status) or _CONSEQUENCES[each.on]
    where = f"{each.session}, turn {each.turn}, step {each.step}"
    reason = ": ".join(filter(None, (each.place, each.message))).replace("\n", "\n    ")
    return f"{where}: {each.rule} {consequence}: {each.what}{'' if each.new else ' (as it did then)'}\n    {reason}"
