"""Adds, updates and removes plugins, skills and rule files. These hooks offer the files that were added."""

from pathlib import Path

from harness_host import HostView, hookimpl
from harness_plugin_add.register import Register


@hookimpl
def harness_skill_directories(host: HostView) -> list[Path]:
    return Register(host.home).folders("skills")


@hookimpl(optionalhook=True)
def skills_plugin_directories(host: HostView) -> list[Path]:
    return Register(host.home).folders("claude_plugins")


@hookimpl(optionalhook=True)
def kit_rule_directories(host: HostView) -> list[Path]:
    return Register(host.home).folders("rules")
