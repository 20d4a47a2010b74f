"""Finds the project's own test runners, and the environment in which they run."""

import posixpath
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from harness_plugin_code import project
from harness_plugin_code.configuration import npm_scripts

_MANIFESTS = {
    "python": ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini", "manage.py"),
    "javascript": ("package.json",),
    "rust": ("Cargo.toml",),
    "go": ("go.mod",),
}
_PYTEST = r"(?:[\w./=-]+ +)*(?:\S*/)?pytest(?: [^;&|<>\n#]*)?"


@dataclass
class Suite:
    """One way to run tests. Paths are relative to the workspace, and `folder` is where the command runs."""

    command: str
    folder: str = ""
    tests: list[str] = field(default_factory=list)
    is_configured: bool = False
    narrowed: Callable[[Sequence[str]], str] | None = None  # the command for some test files only

    @property
    def is_pytest(self) -> bool:
        """Whether it is one call of pytest, which can then report on each test."""
        return bool(re.fullmatch(_PYTEST, self.command.strip()))

    def __str__(self) -> str:
        return f"cd {shlex.quote(self.folder)} && {self.command}" if self.folder else self.command


def suites_for(root: Path, files: Sequence[str], changed: Sequence[str], configured: str | None) -> list[Suite]:
    """The suites that may depend on the changed files."""
    tests = [path for path in files if project.is_test_file(path)]
    if configured:
        return [Suite(configured, tests=[path for path in tests if path.endswith(".py")], is_configured=True)]

    @cache
    def suites_around(language: str, folder: str) -> tuple[Suite, ...]:
        """pytest and Cargo also run the tests of nested projects. An npm script may not, and Go does not."""
        outer = suites_around(language, posixpath.dirname(folder)) if folder else ()
        has_manifest = any((root / folder / name).is_file() for name in _MANIFESTS[language])
        if not has_manifest or (outer and language in ("python", "rust")):
            return outer
        return (*outer, own) if (own := _suite(root, language, folder, tests)) else outer

    loose_python = _suite(root, "python", "", tests)
    by_make = Suite("make test") if project.has_make_test(root) else None
    found: dict[str, Suite] = {}
    for language, folder in {(project.language_of(path) or "", posixpath.dirname(path)) for path in changed}:
        around = {each: suites_around(each, folder) for each in _MANIFESTS}
        around["python"] = around["python"] or ((loose_python,) if loose_python else ())
        # Data, or source of another language, may matter to any suite.
        chosen = around.get(language) or [suite for suites in around.values() for suite in suites]
        found |= {str(suite): suite for suite in chosen or filter(None, [by_make])}
    return [found[name] for name in sorted(found)]


def _suite(root: Path, language: str, folder: str, all_tests: Sequence[str]) -> Suite | None:
    inside = (path for path in all_tests if not folder or path.startswith(f"{folder}/"))
    tests = [path for path in inside if project.language_of(path) == language]
    if language == "python":
        return Suite(_python_command(root, folder, tests), folder, tests) if tests else None
    if language == "javascript":
        return _npm_suite(root, folder, tests)
    if language == "go":
        return Suite("go test ./...", folder, tests, narrowed=_go_packages) if tests else None
    return Suite("cargo test --workspace --no-fail-fast", folder)


def _go_packages(files: Sequence[str]) -> str:
    return shlex.join(["go", "test", *sorted({f"./{posixpath.dirname(path)}" for path in files})])


def _npm_suite(root: Path, folder: str, tests: list[str]) -> Suite | None:
    script = npm_scripts(project.read(root, posixpath.join(folder, "package.json")) or "", ["test"]).get("test", "")
    if not script or "no test specified" in script:
        return None
    locks = {"pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock"}
    manager = next(
        (name for name, lock in locks.items() if (root / folder / lock).exists() and shutil.which(name)), "npm"
    )
    suite = Suite(f"{manager} test", folder, tests)
    if re.fullmatch(r"(?:jest|vitest(?: run)?|mocha|ava|node --test)(?: --[\w=-]+)*", script):  # these take files
        suite.narrowed = lambda files: shlex.join([manager, "test", *["--"] * (manager == "npm"), *files])
    return suite


def _python_command(root: Path, folder: str, tests: Sequence[str]) -> str:
    venv = next(_virtualenvs(root, folder), None)
    python = shlex.quote(posixpath.relpath(venv / "bin/python", root / folder)) if venv else "python3"
    if venv and any(venv.glob("lib/*/site-packages/pytest")):
        return f"{python} -m pytest -q"
    if venv and (venv / "bin/pytest").exists():
        return f"{shlex.quote(posixpath.relpath(venv / 'bin/pytest', root / folder))} -q"
    pytest = shutil.which("pytest")
    if (root / folder / "manage.py").exists() and (venv or not pytest):
        return f"{python} manage.py test"
    if (venv or not pytest) and any("TestCase" in (project.read(root, path) or "") for path in tests[:20]):
        return _unittest_command(python, root / folder, [posixpath.relpath(path, folder or ".") for path in tests])
    if pytest:
        return "pytest -q"
    return "make test" if project.has_make_test(root / folder) else f"{python} -m pytest -q"


def _unittest_command(python: str, root: Path, tests: Sequence[str]) -> str:
    """Discovery enters only packages and takes one pattern, so it may need several starts to find every file."""
    starts = set()
    for path in tests:
        folder, name = posixpath.split(path)
        while folder and (root / folder / "__init__.py").exists():
            folder = posixpath.dirname(folder)
        pattern = "" if name.startswith("test") else " -p '*_test.py'"
        starts.add(f"{python} -m unittest discover" + (f" -s {shlex.quote(folder)}" if folder else "") + pattern)
    if len(starts) == 1:
        return starts.pop()
    # Python 3.12 and later exit with 5 where there is no test.
    return "".join(f"{start} || [ $? = 5 ] || failed=1; " for start in sorted(starts)) + '[ -z "$failed" ]'


def _virtualenvs(root: Path, folder: str) -> Iterator[Path]:
    for parent in dict.fromkeys([root / folder, root]):
        yield from (parent / name for name in project.VIRTUALENVS if (parent / name / "pyvenv.cfg").is_file())
