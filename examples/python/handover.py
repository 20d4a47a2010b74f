"""Two agents under one budget. The first one's data is the second one's `previous_agent_output`."""

from collections import Counter

from harness_host import Agent, Orchestrator


def count_levels(log: str) -> dict[str, int]:
    return Counter(line.split()[0] for line in log.splitlines())


def report(previous_agent_output: dict[str, int]) -> str:
    return ", ".join(f"{count} {level}" for level, count in previous_agent_output.items())


team = Orchestrator([Agent("analyst", [count_levels]), Agent("writer", [report])], max_loops=5)
result = team.run("Summarise the log", context={"log": "INFO started\nERROR no disk\nINFO stopped"})

print(result.outputs)
assert result.answer == "2 INFO, 1 ERROR"
