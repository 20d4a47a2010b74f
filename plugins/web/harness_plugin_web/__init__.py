"""A tool that reads a web page as Markdown."""

from harness_host import Tool, hookimpl
from harness_plugin_web.settings import Settings
from harness_plugin_web.tool import WebFetch

__all__ = ["Settings", "WebFetch"]


@hookimpl
def harness_tools(settings: Settings) -> list[Tool]:
    return [WebFetch(settings)]
