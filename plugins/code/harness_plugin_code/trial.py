"""Runs a suite on the workspace, or on a copy that is as the workspace was before the changes.

Everything goes through the executor, so the project's code runs only in the sandbox, wherever that is, and the
workspace itself is never put back to its old state.
"""

import base64
import gzip
import io
import json
import posixpath
import re
import secrets
import shlex
import tarfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness_host import Change, Executor, in_thread
from harness_plugin_code import reports
from harness_plugin_code.reports import Report
from harness_plugin_code.suites import Suite

_INJECTED = Path(__file__).with_name("injected")
_CHUNK = 60_000  # a command and its output are both bounded
_CHORE_SECONDS = 300
_WRITE_REFUSED = r"(?i)read-only file system|permission denied"
# Environments are linked into the copy, so to write below one of them would change the workspace.
_IS_COPIED = 'is_copied() { d=$1; while [ "$d" != . ]; do [ ! -L "$d" ] || return; d=${d%/*}; done; }'


class TrialError(Exception):
    """A step around the tests failed, such as copying the workspace."""


@dataclass(frozen=True)
class Selection:
    """Which tests to run, by paths that are relative to the suite's folder."""

    order: Sequence[str] = ()  # files
    only: bool = False  # no other files than those
    without: Sequence[str] = ()
    tests: Sequence[str] = ()  # if any, no other tests than these
    budget: float | None = None  # give up early if the tests will clearly take longer


class Trial:
    """The test runs for one answer."""

    def __init__(self, executor: Executor, changes: Sequence[Change]) -> None:
        self._executor, self._changes = executor, changes
        self._name = f"harness_tests_{secrets.token_hex(6)}"  # so no file of the project can pose as the reporter
        self._folder = f'"${{TMPDIR:-/tmp}}/{self._name}"'
        self._is_prepared = self._has_baseline = self._has_own_home = False

    async def run(self, suite: Suite, selection: Selection, seconds: float, *, before: bool = False) -> Report:
        """Run the selected tests as the files are now or, with `before`, as they were."""
        await self._prepare()
        if before and not self._has_baseline:
            await self._make_baseline()
        report = await self._run_once(suite, selection, seconds, before)
        if not (report.has_passes or before or self._has_own_home) and re.search(_WRITE_REFUSED, report.output):
            # Some runners write in the home folder, which is read-only here. Others read it, so it is tried first.
            self._has_own_home = True
            return await self._run_once(suite, selection, seconds, before)
        return report

    async def _run_once(self, suite: Suite, selection: Selection, seconds: float, before: bool) -> Report:
        command = suite.command
        if suite.is_pytest:
            await self._put({"plan.json": json.dumps(vars(selection)).encode(), "report": b""})
            command += f" -p {self._name} --maxfail=0 --continue-on-collection-errors --tb=short --color=no"
            command += f" -o cache_dir={self._folder}/cache"
        elif selection.only and suite.narrowed:
            command = suite.narrowed(selection.order)
        result = await self._executor.run(f"{self._setting(suite, before)}\n{command}", timeout=seconds)
        if not suite.is_pytest:
            return reports.from_output(result)
        ended_at = time.time()
        return reports.from_pytest(result, await self._get("report"), ended_at)

    async def close(self) -> None:
        """Remove the copy."""
        if self._is_prepared:
            await self._executor.run(f"rm -rf {self._folder}", timeout=_CHORE_SECONDS)

    def _setting(self, suite: Suite, before: bool) -> str:
        programs = (f"{suite.virtualenv or '.venv'}/bin", "node_modules/.bin")
        path = "".join(f'"$PWD"/{shlex.quote(each)}:' for each in programs)
        lines = [f'export PATH={path}"$PATH" CI=true NO_COLOR=1 PYTHONDONTWRITEBYTECODE=1 UV_NO_SYNC=1']
        if self._has_own_home:
            lines.append(f'export HOME={self._folder}/home; mkdir -p "$HOME"')
        modules = self._folder
        folder = shlex.quote(f"./{suite.folder}")
        if before:
            if suite.locator:  # in the copy, the tool would make a new, empty environment
                lines.append(f'found=$(cd {folder} && {suite.locator} 2>/dev/null) && export VIRTUAL_ENV="$found"')
            lines.append(f'export CODE_WORKSPACE="$PWD" CODE_BASELINE={self._folder}/before')
            lines.append('cd "$CODE_BASELINE" || exit')
            modules += f":{self._folder}/redirect"
        lines.append(f"cd {folder} || exit")
        # With the source first, tests cannot pass on a copy of the project that was installed earlier.
        lines.append('source_folder=$(ls src/*/__init__.py >/dev/null 2>&1 && echo "$PWD/src:")')
        lines.append(f'export PYTHONPATH={modules}:"$source_folder${{PYTHONPATH:+$PYTHONPATH:}}$PWD"')
        return "\n".join([*lines, "set -o pipefail"] if "|" in suite.command else lines)

    async def _prepare(self) -> None:
        if self._is_prepared:
            return
        self._is_prepared = True
        # Python trusts its cache if a file's size and second are the same, which a quick small edit leaves them.
        sources = (posixpath.split(change.path[:-3]) for change in self._changes if change.path.endswith(".py"))
        caches = (shlex.quote(posixpath.join(".", folder, "__pycache__", name)) for folder, name in sources)
        files = {
            f"{self._name}.py": (_INJECTED / "reporter.py").read_bytes(),
            "redirect/sitecustomize.py": (_INJECTED / "sitecustomize.py").read_bytes(),
            "copy.sh": (_INJECTED / "copy.sh").read_bytes(),
            "uncache.sh": "".join(f"rm -f {cache}.*.pyc\n" for cache in caches).encode(),
        }
        await self._put(files, then=f"{{ sh {self._folder}/uncache.sh || true; }}")

    async def _make_baseline(self) -> None:
        old = await in_thread(lambda: {change.path: change.old for change in self._changes if change.kind != "added"})
        if lost := [path for path, content in old.items() if content is None]:
            raise TrialError(f"no copy was kept of {lost[0]} as it was")
        added_first = sorted(self._changes, key=lambda change: change.kind != "added")
        steps = await in_thread(lambda: [_undoing(change) for change in added_first])
        files = {f"old/{path}": content or b"" for path, content in old.items()}
        files["restore.sh"] = "\n".join([_IS_COPIED, *steps, "true"]).encode()
        copy = f"{self._folder}/before"
        await self._put(files, then=f"sh {self._folder}/copy.sh {copy} && cd {copy} && sh ../restore.sh")
        self._has_baseline = True

    async def _put(self, files: Mapping[str, bytes], then: str = "true") -> None:
        text, parcel = await in_thread(_packed, files), f"{self._folder}/parcel"
        chunks = [text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK)]
        commands = [f"mkdir -p {self._folder} && printf %s {chunk} >>{parcel}" for chunk in chunks]
        commands[-1] += f" && base64 -d <{parcel} | tar -xzmof - -C {self._folder} && rm {parcel} && {then}"
        for command in commands:
            await self._chore(command)

    async def _get(self, name: str) -> str:
        text, packed = "", f"gzip -nc {self._folder}/{name} | base64 | tr -d '\\n'"
        while True:
            chunk = (await self._chore(f"{packed} | cut -c {len(text) + 1}-{len(text) + _CHUNK}")).strip()
            text += chunk
            if len(chunk) < _CHUNK:
                break
        try:
            return gzip.decompress(base64.b64decode(text)).decode()
        except (ValueError, OSError, EOFError):
            raise TrialError("the tests' report could not be read back") from None

    async def _chore(self, command: str) -> str:
        result = await self._executor.run(command, timeout=_CHORE_SECONDS)
        if result.exit_code != 0:
            raise TrialError(result.output.strip()[-300:] or "a command to prepare them failed")
        return result.output


def _undoing(change: Change) -> str:
    """The command that takes a change back, in the copy."""
    name = f"./{change.path}"
    path, folder = shlex.quote(name), shlex.quote(posixpath.dirname(name))
    if change.kind == "added":
        step = f"rm -f {path}; rmdir -p {folder} 2>/dev/null"
    else:  # writing into the file keeps its mode, but must not follow a link out of the copy
        step = f"[ ! -L {path} ] || rm {path}; mkdir -p {folder} && cat ../old/{path} >{path} || exit"
        has_lost_mode = change.kind == "deleted" or change.old == change.new
        if has_lost_mode and (change.old or b"").startswith(b"#!"):
            step += f"; chmod +x {path}"
    return f"if is_copied {folder}; then {step}; fi"


def _packed(files: Mapping[str, bytes]) -> str:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return base64.b64encode(buffer.getvalue()).decode()
