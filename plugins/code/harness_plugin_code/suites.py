"""Finds the project's own test runners, and the environment in which they run."""

import posixpath
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from harness_plugin_code import project
from harness_plugin_code.configuration import npm_scripts, test_settings

# Tools that keep a project's environment outside its folder: the lock file, and the command that prints the place.
_MANAGERS = {"poetry": ("poetry.lock", "poetry env info --path"), "pipenv": ("Pipfile.lock", "pipenv --venv")}
_PYTEST = r"(?:[\w./=-]+ +)*(?:\S*/)?pytest(?: [^;&|<>\n#]*)?"


@dataclass
class Suite:
    """One way to run tests. Paths are relative to the workspace, and `folder` is where the command runs."""

    command: str
    folder: str = ""
    tests: list[str] = field(default_factory=list)
    is_configured: bool = False
    narrowed: Callable[[Sequence[str]], str] | None = None  # the command for some test files only
    virtualenv: str | None = None

    @property
    def locator(self) -> str | None:
        """The command that prints where the environment is, if a tool finds that by the project's path."""
        return next((asking for name, (_, asking) in _MANAGERS.items() if f"{name} run " in self.command), None)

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
        in_python = [path for path in tests if path.endswith(".py")]
        return [Suite(configured, tests=in_python, is_configured=True, virtualenv=_virtualenv(root, ""))]

    @cache
    def suites_around(language: str, folder: str) -> tuple[Suite, ...]:
        """pytest and Cargo also run the tests of nested projects. An npm script may not, and Go does not."""
        outer = suites_around(language, posixpath.dirname(folder)) if folder else ()
        has_manifest = any((root / folder / name).is_file() for name in project.MANIFESTS[language])
        is_part = language == "rust" or (language == "python" and not _is_separate(root, folder))
        if not has_manifest or (outer and is_part) or not (own := _suite(root, language, folder, tests)):
            return outer
        return (*(each for each in outer if language != "python" or each.tests != own.tests), own)

    loose_python = _suite(root, "python", "", tests)
    by_make = Suite("make test") if project.has_make_test(root) else None
    found: dict[str, Suite] = {}
    for language, folder in {(project.language_of(path) or "", posixpath.dirname(path)) for path in changed}:
        around = {each: suites_around(each, folder) for each in project.MANIFESTS}
        around["python"] = around["python"] or ((loose_python,) if loose_python else ())
        # Data, or source of another language, may matter to any suite.
        chosen = around.get(language) or [suite for suites in around.values() for suite in suites]
        found |= {str(suite): suite for suite in chosen or filter(None, [by_make])}
    return [found[name] for name in sorted(found)]


def _is_separate(root: Path, folder: str) -> bool:
    """Whether a nested Python project has an environment or test configuration of its own."""
    paths = (posixpath.join(folder, name) for name in project.MANIFESTS["python"])
    has_settings = any(test_settings(path, project.read(root, path)) for path in paths)
    return bool(has_settings or project.virtualenvs(root / folder) or _manager(root / folder))


def _suite(root: Path, language: str, folder: str, all_tests: Sequence[str]) -> Suite | None:
    inside = (path for path in all_tests if not folder or path.startswith(f"{folder}/"))
    tests = [path for path in inside if project.language_of(path) == language]
    if language == "python":
        venv = _virtualenv(root, folder)
        return Suite(_python_command(root, folder, tests, venv), folder, tests, virtualenv=venv) if tests else None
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


def _python_command(root: Path, folder: str, tests: Sequence[str], venv: str | None) -> str:
    here, is_django = root / folder, (root / folder / "manage.py").exists()
    if venv:
        programs = shlex.quote(posixpath.relpath(root / venv / "bin", here))
        python, packages = f"{programs}/python", {each.name for each in (root / venv).glob("lib/*/site-packages/pyt*")}
        if "pytest" not in packages and (root / venv / "bin/pytest").exists():
            return f"{programs}/pytest -q"
    elif manager := _manager(here):
        lock = project.read(root, posixpath.join(folder, _MANAGERS[manager][0])) or ""
        python, packages = f"{manager} run python", {*re.findall(r'"(pytest\w*)"', lock.replace("-", "_"))}
    elif shutil.which("pytest"):
        return "pytest -q"
    else:
        python, packages = "python3", set()
    has_conftest = any((here / name).exists() for name in ("conftest.py", "tests/conftest.py"))
    is_set_up = "pytest_django" in packages or ("pytest" in packages and has_conftest)
    if is_django and not is_set_up:
        return f"{python} manage.py test"
    if "pytest" in packages:
        return f"{python} -m pytest -q"
    if any("TestCase" in (project.read(root, path) or "") for path in tests[:20]):
        return _unittest_command(python, here, [posixpath.relpath(path, folder or ".") for path in tests])
    if shutil.which("pytest"):
        return "pytest -q"
    return "make test" if project.has_make_test(here) else f"{python} -m pytest -q"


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


def _manager(folder: Path) -> str | None:
    return next(
        (name for name, (lock, _) in _MANAGERS.items() if (folder / lock).exists() and shutil.which(name)), None
    )


def _virtualenv(root: Path, folder: str) -> str | None:
    """The nearest, in the folder or above it. One with an unusual name and no pytest may have another purpose."""
    for parent in (Path(folder), *Path(folder).parents):
        for venv in project.virtualenvs(root / parent):
            if (venv / "pyvenv.cfg").is_file() and (venv.name in project.VIRTUALENVS or (venv / "bin/pytest").exists()):
                return venv.relative_to(root).as_posix()
        if _manager(root / parent):
            break
    return None
