"""What a plugin's command may use. Import these from `harness_host.cli`."""

from harness_host.cli.display import Display, at_terminal
from harness_host.cli.launch import Launch, exports
from harness_host.cli.options import RunCommand, json_option, place_options, run_options
from harness_host.cli.output import print_json, print_table, say
from harness_host.cli.run import allow_changes_option, conclude, context_pair, how_to_continue, stored_launch, summarise
from harness_host.cli.signals import interruptible
from harness_host.cli.stdin import task_text

__all__ = [
    "Display",
    "Launch",
    "RunCommand",
    "allow_changes_option",
    "at_terminal",
    "conclude",
    "context_pair",
    "exports",
    "how_to_continue",
    "interruptible",
    "json_option",
    "place_options",
    "print_json",
    "print_table",
    "run_options",
    "say",
    "stored_launch",
    "summarise",
    "task_text",
]
