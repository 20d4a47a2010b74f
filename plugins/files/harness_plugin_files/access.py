"""What the tools share: the session's store, lenient arguments, and faults put in words for the model."""

import io
import posixpath
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Annotated, Any, BinaryIO

from pydantic import BeforeValidator

from harness_host import (
    PATH_LIMITS,
    Action,
    FileStore,
    Session,
    ToolError,
    ToolResult,
    is_secret_file,
    private_key_spans,
)
from harness_plugin_files.disk import DiskFiles

_HINTS: dict[type[OSError], str] = {
    IsADirectoryError: "It is a folder. Name a file; list_files shows those in it",
    NotADirectoryError: "A part of this path is a file, not a folder",
}
_NOTE_CHARACTERS = 300
_MOST_COMPARED = 2000  # names


def _unless_blank(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() in ("", "null", "none") else value


# Weak models fill in an optional argument that they mean to leave out.
Number = Annotated[int | None, BeforeValidator(_unless_blank)]
Switch = Annotated[bool | None, BeforeValidator(_unless_blank)]


def store_of(session: Session) -> FileStore:
    """The session's file store."""
    assert session.files is not None, "the tools are offered only with a store"
    return session.files


def opened(store: FileStore, path: str) -> BinaryIO:
    """The file, to be read in parts. Only one on the disk may be of any size."""
    return store.open(path) if isinstance(store, DiskFiles) else io.BytesIO(store.read(path))


@contextmanager
def explained(session: Session, path: str) -> Iterator[None]:
    """Turn an `OSError` into a `ToolError` that names the path and the remedy."""
    try:
        yield
    except FileNotFoundError:
        raise ToolError(_absence(session, path)) from None
    except OSError as error:
        # Weak models make up a folder, as in /path/to/a.txt.
        alike = _look_alikes(session, posixpath.basename(path)) if posixpath.isabs(path) else []
        hint = f" If you meant {' or '.join(alike)}, call again with that path." if alike else ""
        raise ToolError(f"{path}: {_HINTS.get(type(error)) or error.strerror or error}.{hint}") from None


def missing(session: Session, path: str) -> ToolResult:
    """To a model, that a file is not there is an answer. A step that needs the file has failed."""
    if is_step(session):
        raise FileNotFoundError
    return ToolResult(text=_absence(session, path))


def _absence(session: Session, path: str) -> str:
    alike = _look_alikes(session, path)
    return f"{path} does not exist. " + (
        f"Did you mean {' or '.join(alike)}?" if alike else "list_files shows what does."
    )


def _look_alikes(session: Session, path: str) -> list[str]:
    """Names that differ in case, accents or kinds of space; or else the same name elsewhere, or a near one."""
    from difflib import get_close_matches

    store, names = store_of(session), list[str]()
    with suppress(OSError):
        path = store.resolve(path)
    for folder in dict.fromkeys([posixpath.dirname(path) or ".", "."]):
        with suppress(OSError):
            names += islice(store.walk(folder), _MOST_COMPARED)
    plain = {name: _plain(name) for name in names if not is_denied(session, name)}
    wanted = _plain(path)
    near = get_close_matches(wanted, set(plain.values()), cutoff=0.85)
    return (
        [name for name in plain if plain[name] == wanted]
        or [name for name in plain if f"/{plain[name]}".endswith(f"/{posixpath.basename(wanted)}")]
        or [name for name in plain if plain[name] in near]
    )[:3]


def _plain(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.replace("\u2019", "'").replace("\\", "/")).casefold()
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).strip()


def is_denied(session: Session, name: str) -> bool:
    """Whether the user has denied reading the file."""
    limits = session.service(PATH_LIMITS)
    return bool(limits and limits.denies("read", name))


def is_binary(content: bytes) -> bool:
    """Whether there is a NUL near the start, which is git's test too."""
    return b"\0" in content[:8000]


def as_lines(content: bytes) -> str:
    """The same text, however the file was saved."""
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def without_keys(content: bytes) -> bytes:
    """The same lines, with any private key in them blanked."""
    kept, position = list[bytes](), 0
    for start, end in private_key_spans(content.decode("latin-1")):  # one character for each byte
        kept += (content[position:start], b"\n" * content.count(b"\n", start, end))
        position = end
    return b"".join([*kept, content[position:]])


def is_step(session: Session) -> bool:
    """Whether the call is a step of a pipeline or a plan, whose result the next step uses."""
    return session.call.position is not None


def page_size(session: Session) -> int | None:
    """Room for a result and its note. A step gets the whole."""
    return None if is_step(session) else max(session.limits.result_characters - _NOTE_CHARACTERS, 50)


def touching(effect: str, given: str, name: str, **more: Any) -> Action:
    """A link's own name can mark its file as secret, which nobody could tell from the resolved path."""
    return Action([effect], [name], [name], permissions=["secret_files"] if is_secret(given, name) else [], **more)


def is_secret(given: str, name: str) -> bool:
    """Whether the path as given, or as resolved, is that of a secret file."""
    return is_secret_file(given) or is_secret_file(name)
