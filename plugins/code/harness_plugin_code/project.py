"""What kind of file a path is, and where a project keeps its tests and its environment."""

import os
import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from harness_host import Session, is_secret_file

VIRTUALENVS = (".venv", "venv", "env")
MANIFESTS = {
    "python": ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini", "manage.py", "Pipfile"),
    "javascript": ("package.json",),
    "rust": ("Cargo.toml",),
    "go": ("go.mod",),
}
_LANGUAGES = {
    "python": {".py", ".pyi", ".pyx"},
    "javascript": {".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".vue", ".svelte"},
    "rust": {".rs"},
    "go": {".go"},
    "other": {".c", ".h", ".cc", ".cpp", ".hpp", ".java", ".kt", ".scala", ".cs", ".rb", ".php", ".swift"},
}
_TEST_FILE = (
    r"(^|/)(test_[^/]*|tests|[^/]*_test)\.py$|(^|/)tests/[^/]*\.rs$"
    r"|_(test|spec)\.(go|rb|c|cc|cpp)$|(Tests?|IT|Spec)\.(java|kt|cs|php|scala|swift)$"
    r"|([._-](test|spec)|(^|/)(test(-[^/]*)?|(tests?|__tests__|spec)/.*))\.[cm]?[jt]sx?$"
)
_TEST_FOLDER = r"(^|/)(tests?|__tests__|__snapshots__|__mocks__|testdata)/"
_NOT_THE_PROJECTS = {"node_modules", "site-packages", "__pycache__", "htmlcov", "target"}
_LARGEST_FILE = 2_000_000
_GLANCE = 2000


def language_of(path: str) -> str | None:
    """The programming language of a source file."""
    suffix = posixpath.splitext(path)[1]
    return next((name for name, suffixes in _LANGUAGES.items() if suffix in suffixes), None)


def is_test_file(path: str) -> bool:
    """Whether a runner would look for tests in a file of this name."""
    return bool(re.search(_TEST_FILE, path))


def belongs_to_tests(path: str) -> bool:
    """Whether it is a test file, or a helper or data of the tests."""
    return is_test_file(path) or bool(re.search(_TEST_FOLDER, path)) or posixpath.basename(path) == "conftest.py"


def is_prose(path: str) -> bool:
    """Whether it is documentation."""
    return path.lower().endswith((".md", ".rst", ".adoc"))


def walk(root: Path) -> Iterator[str]:
    """The project's own files, the shallowest first. Hidden folders, environments and links are left out."""
    folders = deque([""])
    while folders:
        prefix = folders.popleft()
        with suppress(OSError), os.scandir(root / prefix) as found:
            entries = sorted(found, key=lambda entry: entry.name)
            if prefix and any(entry.name == "pyvenv.cfg" for entry in entries):
                continue
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name
                elif (
                    entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _NOT_THE_PROJECTS
                ):
                    folders.append(f"{prefix}{entry.name}/")


def seems_to_have_tests(root: Path) -> bool:
    """A quick look, at the shallowest files only."""
    glance = islice(walk(root), _GLANCE)  # Rust keeps its tests in its source files
    return has_make_test(root) or any(belongs_to_tests(path) or path.endswith("Cargo.toml") for path in glance)


def project_folders(root: Path) -> list[str]:
    """The workspace, as "", and the folders near its top that have a manifest."""
    manifests = {name for names in MANIFESTS.values() for name in names}
    found = map(posixpath.split, islice(walk(root), _GLANCE))
    return sorted({"", *(folder for folder, name in found if name in manifests)})


def virtualenvs(folder: Path) -> list[Path]:
    """The Python environments directly in a folder, those with the usual names first."""
    usual = (folder / name for name in VIRTUALENVS if (folder / name).is_dir())
    return list(dict.fromkeys([*usual, *sorted(file.parent for file in folder.glob("*env*/pyvenv.cfg"))]))


def has_make_test(root: Path) -> bool:
    """Whether the Makefile has a target `test`."""
    return bool(re.search(r"(?m)^test\s*:", read(root, "Makefile") or ""))


def read(root: Path, path: str) -> str | None:
    """The file's text. `None` if it is missing, secret, very large or outside the workspace."""
    with suppress(OSError, ValueError):
        file = (root / path).resolve()
        is_plain = file.is_relative_to(root) and file.is_file() and file.stat().st_size <= _LARGEST_FILE
        if is_plain and not is_secret_file(file):
            return text_of(file.read_bytes())
    return None


def text_of(content: bytes | None) -> str:
    """A file's content as text, whatever its line endings."""
    return (content or b"").decode("utf-8-sig", "replace").replace("\r\n", "\n")


def check_commands(session: Session) -> list[str]:
    """The commands of the run's rules that have one, as `--check` does."""
    commands = (getattr(rule, "command", None) for bound in session.root.agents for rule in bound.rules)
    return sorted({command for command in commands if isinstance(command, str)})


def listed(items: Iterable[str], most: int = 5) -> str:
    """The first few, in order, and how many more there are."""
    names = sorted(items)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
