"""Turns a page into the text that the model reads."""

import re
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup, UnicodeDammit
from markdownify import ATX, MarkdownConverter

from harness_host import ToolError
from harness_plugin_web.fetching import Page

_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|javascript|yaml|toml)")
# Not `head` itself: its end tag is optional, and without one this parser puts the body inside it.
_NOT_CONTENT = "title, script, style, template, svg, nav, [hidden], img[src^='data:']"


def as_markdown(page: Page) -> str:
    if page.media_type not in _HTML and not _TEXT.fullmatch(page.media_type):
        raise ToolError(f"The page is {page.media_type}, and only text can be read. Download it with a command.")
    declared, is_html = [page.charset] if page.charset else [], page.media_type in _HTML
    text = UnicodeDammit(page.content, declared, is_html=is_html, user_encodings=["utf-8"]).unicode_markup or ""
    if not is_html:
        return text
    soup = BeautifulSoup(text, "html.parser")
    title = soup.title.get_text(strip=True) if soup.title else ""
    base = str(page.url)
    if stated := soup.select_one("base[href]"):
        with suppress(ValueError):
            base = urljoin(base, str(stated["href"]))
    for element in soup.select(_NOT_CONTENT):
        element.extract()
    for attribute in ("href", "src"):
        for element in soup.select(f"[{attribute}]"):
            with suppress(ValueError):
                element[attribute] = urljoin(base, str(element[attribute]))
    try:
        body = MarkdownConverter(heading_style=ATX, escape_underscores=False).convert_soup(soup)
    except RecursionError:
        body = soup.get_text("\n")
    return re.sub(r"\n{3,}", "\n\n", f"{title}\n\n{body}").strip()
