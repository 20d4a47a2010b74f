"""A `RuleEngine` adds rules to the installed ones. A run that fails one is never `completed`."""

from harness_plugin_checks import ColumnConsistencyRule, NotNullRule

from harness_host import Agent, Fail, Orchestrator, Rule, RuleEngine


class NoNegativeStock(Rule):
    name, on, tools = "no_negative_stock", "tool_result", ["read_stock"]

    def check(self, check):
        return [Fail(f"{row[0]} is below zero.") for row in check.value["rows"] if int(row[-1]) < 0]


def read_stock(text: str) -> dict:
    columns, *rows = (line.split(",") for line in text.splitlines())
    return {"columns": columns, "rows": rows}


verifier = RuleEngine()
for rule in (NotNullRule(), ColumnConsistencyRule(), NoNegativeStock()):
    verifier.register(rule)
stocktaking = Orchestrator([Agent("clerk", [read_stock])], verifier=verifier)

assert stocktaking.run("Read the stock", {"text": "item,count\ntea,4"}).success
result = stocktaking.run("Read the stock", {"text": "item,count\ntea,-4\nbread,rye,2"})
print(result.status, result.error, sep="\n")
assert result.reason == "verification_failed"
