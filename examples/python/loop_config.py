"""`LoopConfig` sets the retries and the limits of a run."""

from harness_host import Agent, LoopConfig, Orchestrator, TransientError, tool

outages = [TransientError("The service is busy.")] * 2


@tool(effects=["network"], idempotent=True)
def fetch_rate() -> float:
    """Stands for a service that is busy twice."""
    if outages:
        raise outages.pop()
    return 1.09


config = LoopConfig(max_steps=10, max_retries=3, base_delay=0.05, max_delay=1.0, jitter_factor=0.1)
result = Orchestrator([Agent("rates", [fetch_rate])], loop_config=config).run("Fetch the rate")

for attempt in result.state.attempts:
    print(attempt.strategy, attempt.outcome, attempt.error or "")
assert result.success and len(result.state.attempts) == 3
