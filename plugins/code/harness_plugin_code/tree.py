"""The project's own files, as they are on disk. Ignore files are not obeyed: an agent could add to them."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from harness_host import digest, is_secret_file

LANGUAGES = {
    "python": {".py", ".pyi", ".pyx", "pyproject.toml", "setup.cfg"},
    "javascript": {".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".vue", ".svelte", "package.json"},
    "rust": {".rs", "Cargo.toml"},
    "go": {".go", "go.mod"},
    "other": {".c", ".h", ".cc", ".cpp", ".hpp", ".java", ".kt", ".scala", ".cs", ".rb", ".php", ".swift"},
}
_NOT_THE_PROJECTS = {
    *(".git", ".hg", ".svn", "node_modules", "site-packages", "__pycache__", ".tox", ".nox", ".next", ".nuxt"),
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".cache", ".gradle", ".yarn"),
}
_OUTPUT = {"build", "dist", "target", "coverage", "htmlcov", "vendor"}  # only at the top, or beside a manifest
_MANIFESTS = {"package.json", "pyproject.toml", "setup.py", "Cargo.toml", "go.mod", "pom.xml"}
_PROSE = (".md", ".rst")
_LARGEST_FILE = 10_000_000


class TooManyFiles(Exception):
    pass


class Tree:
    """Making one blocks."""

    def __init__(self, root: Path, max_files: int) -> None:
        self.root = root
        self.files: dict[str, os.stat_result] = {}
        self.inner_repositories: list[str] = []
        for folder, folders, names in os.walk(root):
            prefix = "" if folder == str(root) else Path(folder).relative_to(root).as_posix() + "/"
            if prefix and "pyvenv.cfg" in names:
                folders.clear()
                continue
            if prefix and (".git" in folders or ".git" in names):
                self.inner_repositories.append(prefix)
            has_output = not prefix or _MANIFESTS.intersection(names)
            folders[:] = sorted({*folders} - _NOT_THE_PROJECTS - (_OUTPUT if has_output else set()))
            for name in sorted(names):
                with suppress(OSError):
                    if stat.S_ISREG((status := os.lstat(f"{folder}/{name}")).st_mode):  # a link may lead outside
                        self.files[prefix + name] = status
            if len(self.files) > max_files:
                raise TooManyFiles(f"The workspace has more than {max_files:,} files (max_files).")

    def read(self, path: str) -> bytes | None:
        """`None` for a file that is missing, unreadable, too large or secret."""
        if path in self.files and self.files[path].st_size <= _LARGEST_FILE and not is_secret_file(path):
            with suppress(OSError):
                return (self.root / path).read_bytes()
        return None

    def text(self, path: str) -> str:
        return (self.read(path) or b"").decode("utf-8-sig", "replace").replace("\r\n", "\n")

    @property
    def last_change(self) -> int:
        """By the file system's own clock, which no command can set."""
        return max((status.st_ctime_ns for status in self.files.values()), default=0)

    def changed_since(self, moment: int) -> list[str]:
        return [path for path, status in self.files.items() if status.st_ctime_ns > moment]

    def fingerprint(self) -> str:
        """Changes with any file that tests might depend on."""
        return self._digest([path for path in self.files if not path.endswith(_PROSE)])

    def fingerprints_by_language(self) -> dict[str, str]:
        kinds = {path: {(name := PurePosixPath(path)).suffix, name.name} for path in self.files}
        return {name: self._digest([p for p in kinds if kinds[p] & marks]) for name, marks in LANGUAGES.items()}

    def _digest(self, paths: Collection[str]) -> str:
        return digest(*((path, self.files[path].st_size, self.files[path].st_ctime_ns) for path in paths))
