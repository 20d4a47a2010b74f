"""Reads the blocks of an ACP prompt as a message."""

import base64
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from acp import schema

from harness_host import Attachment, SetupError


def content_of(blocks: Sequence[Any]) -> tuple[str, list[Attachment]]:
    """The text and the files. A linked file is only named, so that the agent reads it under the usual rules."""
    words, files = [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ResourceContentBlock():
                words.append(f" {_name(block.uri)} ")
            case schema.ImageContentBlock():
                files.append(Attachment(_name(block.uri or "image"), _decoded(block.data)))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                is_text = isinstance(resource, schema.TextResourceContents)
                content = resource.text.encode(errors="replace") if is_text else _decoded(resource.blob)
                words.append(f" {_name(resource.uri)} ")
                files += [Attachment(_name(resource.uri), content)] if content.strip() else []
            case _:
                raise SetupError(f"A prompt may hold text, images and files, and not {block.type}.")
    return "".join(words).strip(), files


def _name(uri: str) -> str:
    parts = urlsplit(uri)
    if parts.scheme != "file":
        return uri
    return url2pathname(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise SetupError("An image or a file in the prompt is not valid base64.") from None
