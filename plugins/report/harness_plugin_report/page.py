"""Renders the page. It has no script and loads nothing, and every value is escaped on its way in."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from harness_host import Store, counted, printable, shorten
from harness_plugin_report.account import Account
from harness_plugin_report.chart import SERIES
from harness_plugin_report.entries import Block, diff_lines, duration
from harness_plugin_report.timeline import request_blocks


async def export(store: Store, session: str) -> bytes:
    """The session as one HTML page."""
    account = await Account.read(store, session)
    environment = Environment(
        loader=PackageLoader("harness_plugin_report"),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    functions = (counted, diff_lines, duration, markdown, shorten)
    environment.filters.update({each.__name__: each for each in functions}, number="{:,}".format)
    environment.globals.update(SERIES=SERIES, Block=Block, request_blocks=request_blocks)
    return environment.get_template("page.html").render(account=account).encode()


def markdown(text: str) -> Markup:
    """HTML stays text, and so do links and images, whose addresses a reader should see."""
    renderer = MarkdownIt("js-default", {"breaks": True}).disable(["link", "image", "autolink", "reference", "entity"])
    return Markup(renderer.render(printable(text)))


def _shown(value: Any) -> Any:
    """Control characters are spelled out, so that text cannot hide or reorder what is around it."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
