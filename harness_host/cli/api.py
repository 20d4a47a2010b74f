"""What a plugin's command may use. Import these from `harness_host.cli`."""

from harness_host.cli.display import Display, at_terminal
from harness_host.cli.installation import install_command
from harness_host.cli.launch import Launch
from harness_host.cli.options import RunCommand, json_option, place_options, run_options
from harness_host.cli.output import print_json, print_table, say
from harness_host.cli.run import conclude, context_pair
from harness_host.cli.signals import interruptible
from harness_host.cli.stdin import task_text

__all__ = [
    "Display",
    "Launch",
    "RunCommand",
    "at_terminal",
    "conclude",
    "context_pair",
    "install_command",
    "interruptible",
    "json_option",
    "place_options",
    "print_json",
    "print_table",
    "run_options",
    "say",
    "task_text",
]
