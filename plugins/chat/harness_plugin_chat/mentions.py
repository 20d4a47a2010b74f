"""`@file` in a message: which files it names, and completion of their paths."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from harness_host import PATH_LIMITS, Attachment, Session, is_secret_file, printable

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|([^\s"]+))')
_BEING_TYPED = re.compile(r'(?<![^\s(])@(?:"([^"\n]*)|([^\s"]*))\Z')
_HEAD_BYTES = 256_000
_MOST_LISTED = 50_000
_MOST_OFFERED = 30


def mentioned(session: Session, message: str) -> tuple[list[Attachment], list[str]]:
    """The workspace's files that the message names, and the paths of those among them that must not be sent.

    Any other word after an @, such as a decorator or a folder, is only text. A message may have been pasted, so it
    reaches no file outside the agent's bounds.
    """
    names = (quoted or bare for quoted, bare in _MENTION.findall(message))
    found = (_file(session, name) or _file(session, name.rstrip(".,;:!?)")) for name in names)
    paths = dict.fromkeys(filter(None, found))
    withheld = [path for path in paths if _is_withheld(session, path) or _holds_a_secret(session, path)]
    root = session.workspace
    return [Attachment(root / path) for path in paths if root and path not in withheld], withheld


def _file(session: Session, name: str) -> str | None:
    with suppress(OSError, ValueError):
        if session.files and session.workspace:
            path = session.files.resolve(name)
            return path if (session.workspace / path).is_file() else None
    return None


def _is_withheld(session: Session, path: str) -> bool:
    limits = session.service(PATH_LIMITS)
    return is_secret_file(path) or bool(limits and limits.denies("read", path))


def _holds_a_secret(session: Session, path: str) -> bool:
    """Whether a plugin would take something out of the file's start, as one does with a private key."""
    assert session.workspace
    with suppress(OSError), (session.workspace / path).open("rb") as file:  # attaching it names such an error
        text = file.read(_HEAD_BYTES).decode(errors="replace")
        return bool(session.host.cleaned("chat.mentioned", {"text": text})["text"] != text)
    return False


class Files(Completer):
    """Offers the paths that contain what is typed after an @. It blocks, so run it in a thread."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._paths: list[str] | None = None

    def forget(self) -> None:
        """List the files again when they are next needed."""
        self._paths = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        if not (self._session.files and (match := _BEING_TYPED.search(document.current_line_before_cursor))):
            return
        if (paths := self._paths) is None:
            paths = self._paths = list(islice(self._session.files.walk(), _MOST_LISTED))
        typed = (match[1] or match[2] or "").lower()
        found = [path for path in paths if typed in path.lower() and path == printable(path) and '"' not in path]
        found.sort(key=lambda path: (not path.rpartition("/")[2].lower().startswith(typed), len(path)))
        for path in islice((path for path in found if not _is_withheld(self._session, path)), _MOST_OFFERED):
            yield Completion(f'@"{path}"' if " " in path else f"@{path}", -len(match[0]), path)
