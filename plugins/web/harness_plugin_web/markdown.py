"""Turns a page into the text that the model reads."""

import re
from urllib.parse import urljoin

from turbohtml import Markdown, parse
from turbohtml.detect import detect

from harness_host import ToolError
from harness_plugin_web.fetching import Page

_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|javascript|yaml|toml)")
_NOT_CONTENT = "title, script, style, template, svg, nav, [hidden], img[src^='data:']"
# The model reads the text and may copy from it, so no backslashes are added.
_STYLE = Markdown(escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False))


def as_markdown(page: Page) -> str:
    if page.media_type not in _HTML and not _TEXT.fullmatch(page.media_type):
        raise ToolError(f"The page is {page.media_type}, and only text can be read. Download it with a command.")
    convert = _from_html if page.media_type in _HTML else _from_text
    try:
        return convert(page)
    except (LookupError, UnicodeError):  # as browsers do, ignore a charset that is not one
        return convert(page._replace(charset=None))


def _from_text(page: Page) -> str:
    return page.content.decode(page.charset or detect(page.content).codec or "utf-8", "replace").removeprefix("\ufeff")


def _from_html(page: Page) -> str:
    document = parse(page.content, encoding=page.charset, positions=False, allow_declarative_shadow_roots=False)
    title = found.text.strip() if (found := document.select_one("title")) is not None else ""
    base = document.base_url(str(page.url))

    def absolute(link: str) -> str | None:
        try:
            return urljoin(base, link)
        except ValueError:  # `resolve_links` would give up on the whole page
            return None

    document.remove(_NOT_CONTENT).rewrite_links(absolute)
    return f"{title}\n\n{document.to_markdown(_STYLE)}".strip()
