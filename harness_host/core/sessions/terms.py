"""What a turn runs under. Nothing that a session began with may be missing later, unless the user allows that."""

from collections.abc import Collection

from harness_host.core.loop.run import Run
from harness_host.core.spec import events
from harness_host.core.spec.errors import SetupError

# A turn may ask for another form of answer than the turn before.
OUTPUT_RULE = "output_type"


def terms_of(run: Run, may_differ: Collection[str], is_new_turn: bool, *, allow_changes: bool) -> events.Resumed:
    manifest, before = _manifest(run), dict(run.state.manifest)
    if is_new_turn and before:
        for_last_turn = {name for each in run.state.conversations.values() for name in each.for_turn}
        before["tools"] = [name for name in before["tools"] if name not in for_last_turn]
        before["rules"] = [name for name in before["rules"] if name != OUTPUT_RULE]
    lost = {kind: sorted({*names} - {*manifest[kind]}) for kind, names in before.items() if kind not in may_differ}
    missing = "; ".join(f"{kind}: {', '.join(names)}" for kind, names in lost.items() if names)
    if missing and not (allow_changes or run.parent):
        raise SetupError(
            f"Session {run.id} began with what is now missing ({missing}). Restore that, "
            "or go on without it by --allow-changes (`allow_changes=True` in Python)."
        )
    origin = run.setup.origin(run.state.header["uid"]) if run.setup.origin and not run.parent else None
    return {"config": run.config.model_dump(exclude_defaults=True), "manifest": manifest, "origin": origin}


def _manifest(run: Run) -> dict[str, list[str]]:
    binding = [rule for bound in run.agents for rule in bound.rules if rule.level == "fail"]
    return {
        "agents": [bound.agent.name for bound in run.agents],
        "workspace": [str(run.setup.workspace)] if run.setup.workspace else [],
        "tools": sorted({name for bound in run.agents for name in bound.tools}),
        "steps": [f"{bound.agent.name}.{step}" for bound in run.agents for step in bound.agent.positions],
        "rules": sorted({f"{rule.name} {term}".strip() for rule in binding for term in rule.terms or [""]}),
        "conditions": sorted({condition.name for condition in run.host.conditions}),
    }
