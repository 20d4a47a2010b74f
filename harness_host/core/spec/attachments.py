"""Files that go to the model with a task or a message."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness_host.core.spec.config import Limits
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.events import AttachmentName, AttachmentStored
from harness_host.core.spec.records import record

_SIGNATURES = {
    "image/png": (0, b"\x89PNG\r\n"),
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/gif": (0, b"GIF8"),
    "image/webp": (8, b"WEBPVP8"),
    "application/pdf": (0, b"%PDF-"),
}


@record(frozen=True)
class Attachment:
    """An image (PNG, JPEG, GIF or WebP), a PDF or a UTF-8 text file, to send with a task or a message.

    The file is read when it is sent. With `content`, no file is read, and `path` is only its name.
    """

    path: str | Path
    content: bytes | None = None


Content = str | Sequence[str | Attachment]


class Prepared(NamedTuple):
    """A task or a message, checked against the limits and ready for the journal."""

    text: str
    names: list[AttachmentName]
    files: dict[str, AttachmentStored]  # by digest


def prepare(what: str, content: Content, limits: Limits) -> Prepared:
    parts = list(content) if isinstance(content, list | tuple) else [content]
    if not all(isinstance(part, str | Attachment) for part in parts):
        raise SetupError(f"The {what} must be text, or a list of texts and attachments.")
    names: list[AttachmentName] = []
    files: dict[str, AttachmentStored] = {}
    for attachment in (part for part in parts if isinstance(part, Attachment)):
        stored = _read(attachment, limits)
        files[stored["digest"]] = stored
        names.append({"name": Path(attachment.path).name, "digest": stored["digest"]})
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    if names and not text.strip():
        text = f"Attached: {', '.join(each['name'] for each in names)}"
    check_size(what, text, limits)
    return Prepared(text, names, files)


def check_size(what: str, text: str, limits: Limits) -> None:
    if not text.strip():
        raise SetupError(f"The {what} must be text, and not empty.")
    if len(text) > limits.message_bytes or len(text.encode(errors="replace")) > limits.message_bytes:
        raise SetupError(
            f"The {what} is larger than {limits.message_bytes:,} bytes (limits.message_bytes). "
            "Put the text in a file, and name the file."
        )


def _read(attachment: Attachment, limits: Limits) -> AttachmentStored:
    path, content = Path(attachment.path).expanduser(), attachment.content
    if content is None:
        try:
            with path.open("rb") as stream:
                content = stream.read(limits.attachment_bytes + 1)
        except OSError as error:
            raise SetupError(f"Cannot attach {path}: {error.strerror}.") from None
    if len(content) > limits.attachment_bytes:
        raise SetupError(f"{path} is larger than {limits.attachment_bytes:,} bytes (limits.attachment_bytes).")
    digest = hashlib.sha256(content).hexdigest()
    for media_type, (offset, signature) in _SIGNATURES.items():
        if content.startswith(signature, offset):
            return {"digest": digest, "media_type": media_type, "base64": base64.b64encode(content).decode()}
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SetupError(f"Cannot attach {path}: it is not a PNG, JPEG, GIF, WebP or PDF file, nor UTF-8 text.")
    check_size(f"attachment {path}", text, limits)
    return {"digest": digest, "media_type": "text/plain", "text": text}
