"""`/usage`."""

from harness_host import Session, Usage, events


def describe_usage(session: Session, arguments: str) -> str:
    """The tokens and the cost of the last turn and of the session, and how full the window is."""
    replies = [Usage(**event.data["usage"]) for event in session.events(events.MODEL_REPLIED)]
    spent = [*replies, *(Usage(**event.data["usage"]) for event in session.events(events.SPENT))]
    lines = []
    for title, usage in (("Last turn", session.state.usage), ("Session", sum(spent, Usage()))):
        cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
        lines.append(
            f"{title:10} {usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached), "
            f"{usage.output_tokens:,} out{cost}"
        )
    if replies:
        used = replies[-1].total_tokens
        lines.append(f"{'Window':10} {used:,} of {session.context_window:,} tokens at the last step")
    return "\n".join(lines)
