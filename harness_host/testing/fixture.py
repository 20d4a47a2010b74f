"""The object behind the `harness` fixture."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pytest

from harness_host.agents.harness import HarnessAgent
from harness_host.core.plugins.discovery import PLUGINS, discover
from harness_host.core.plugins.host import Host
from harness_host.core.plugins.settings import merge
from harness_host.core.spec.attachments import Content
from harness_host.core.spec.checks import Check
from harness_host.core.spec.host import Layer
from harness_host.core.spec.messages import Model
from harness_host.core.spec.result import OrchestrationResult
from harness_host.core.spec.rules import Finding, Rule
from harness_host.core.util.calling import run_sync
from harness_host.core.verifier import RuleEngine
from harness_host.testing.scripted import ScriptedModel
from harness_host.testing.server import ModelServer

_USERS_OWN = re.compile(
    r"(HARNESS|OTEL|OLLAMA|AZURE_OPENAI)_.*|.*_(API_KEY|AUTH_TOKEN|BASE_URL)|(?i:(https?|all)_proxy)"
)


def _has_hooks(plugin: str) -> bool:
    """One that has only commands cannot change a run, and a test may need them to look at its session."""
    try:
        return any(name.startswith("harness_") for name in dir(discover(PLUGINS)[plugin][0].load()))
    except Exception:
        return True


@dataclass
class Run:
    """A finished run, with assertions that explain themselves. Each returns the run, so they chain."""

    result: OrchestrationResult
    model: ScriptedModel
    agent: HarnessAgent

    def _explained(self, expected: str) -> str:
        result = self.result
        findings = "".join(f"\n  {finding.status} {finding}" for finding in result.verification)
        return f"expected {expected}, but the run is {result.status} ({result.reason}): {result.error}{findings}"

    def assert_status(self, status: str, reason: str | None = None) -> Self:
        __tracebackhide__ = True
        assert self.result.status == status and reason in (None, self.result.reason), self._explained(reason or status)
        return self

    def assert_completed(self) -> Self:
        __tracebackhide__ = True
        return self.assert_status("completed")

    def assert_stopped(self, reason: str) -> Self:
        __tracebackhide__ = True
        return self.assert_status("stopped", reason)

    def assert_verdict(self, rule: str, status: str, saying: str = "") -> Self:
        """The rule said pass, fail, warn, unchecked or error at least once."""
        __tracebackhide__ = True
        said = [str(f) for f in self.result.verification if (f.rule, f.status) == (rule, status)]
        assert any(saying in each for each in said), self._explained(f"{rule} to {status} {saying}".strip())
        return self

    def _seen(self) -> list[str]:
        return [self.model.seen(index) for index in range(len(self.model.requests))]

    def assert_model_saw(self, text: str) -> Self:
        __tracebackhide__ = True
        seen = self._seen()
        assert any(text in each for each in seen), f"the model never saw {text!r}. It last saw:\n{''.join(seen[-1:])}"
        return self

    def assert_model_never_saw(self, text: str) -> Self:
        __tracebackhide__ = True
        assert not any(text in each for each in self._seen()), f"the model saw {text!r}"
        return self


class Harness:
    """Nothing of the user's is read or written: home, settings, keys and the workspace are the test's own."""

    def __init__(self, folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        self.workspace, self.home = folder.resolve() / "workspace", folder.resolve() / "harness-home"
        for each in (self.workspace, folder / "user"):
            each.mkdir()
        for name in list(filter(_USERS_OWN.fullmatch, os.environ)):
            monkeypatch.delenv(name)
        monkeypatch.setenv("HARNESS_HOME", str(self.home))
        monkeypatch.setenv("HOME", str(folder / "user"))
        monkeypatch.setenv("XDG_CONFIG_DIRS", str(folder / "system"))
        self._installed: set[str] = set()
        self._extra: dict[str, object] = {}
        self._settings: dict[str, Any] = {"loop": {"base_delay": 0}}
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def use(self, *installed: str, **modules: object) -> Self:
        """Choose plugins: installed ones by name, and any module or object as `name=module`."""
        if wrong := [each for each in installed if not isinstance(each, str)]:
            raise TypeError(f"{wrong[0]!r} is no plugin's name. Pass a module by keyword, as in use(mine=module).")
        self._installed.update(installed)
        self._extra.update(modules)
        return self

    def configure(self, **settings: Any) -> Self:
        """Set keys of harness.toml, as in `configure(plugins={"approval": {"yes": True}})`."""
        self._settings = merge(self._settings, settings)
        return self

    def write(self, path: str, content: str | bytes) -> Path:
        """Put a file in the workspace."""
        file = self.workspace / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def host(self, **settings: Any) -> Host:
        layers = [Layer("the test", self._settings), Layer("the test", settings)]
        return Host(layers, only=self._installed, extra=self._extra, home=self.home)

    def agent(self, script: Iterable[Any] | Model = (), **options: Any) -> HarnessAgent:
        """A `HarnessAgent` on a scripted model. `plugins=` and `settings=` add to what was configured."""
        host = self.host(**merge(options.pop("settings", {}), {"plugins": options.pop("plugins", {})}))
        model = script if isinstance(script, Model) else ScriptedModel(script)
        agent = HarnessAgent(model, host=host, **{"workspace": self.workspace, **options})
        if isinstance(options.get("store"), str | Path):
            self._resources.callback(agent.store.close)
        return agent

    def run(
        self,
        script: Iterable[Any],
        task: Content = "Do the task.",
        *,
        context: Mapping[str, Any] | None = None,
        session: str | None = None,
        deps: Any = None,
        **options: Any,
    ) -> Run:
        model = ScriptedModel(script)
        agent = self.agent(model, **options)
        return Run(agent.run(task, context, session, deps=deps), model, agent)

    def check(self, rule: Rule, value: Any, **details: Any) -> list[Finding]:
        """What one rule says of one value, outside a run. For a file rule, pass the text and `path=`."""
        if rule.on == "file":
            check = Check.of_file(details.pop("path"), value.encode() if isinstance(value, str) else value, **details)
        else:
            check = Check(rule.on, value, **details)
        return run_sync(RuleEngine([rule]).check(check))

    def serve(self, script: Any) -> ModelServer:
        """A scripted model server that lasts as long as the test."""
        return self._resources.enter_context(ModelServer(script))

    def start(self, *arguments: object, **options: Any) -> subprocess.Popen[str]:
        """Start `harness ARGUMENTS` in the workspace. If plugins were chosen, the others with hooks are disabled."""
        others = filter(_has_hooks, discover(PLUGINS).keys() - self._installed) if self._installed else ()
        environment = {**os.environ, "HARNESS_DISABLE": ",".join(others), **options.pop("env", {})}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-P", "-m", "harness_host", *map(str, arguments)]
        process = subprocess.Popen(command, text=True, env=environment, **{"cwd": self.workspace, **pipes, **options})
        self._resources.enter_context(process)
        self._resources.callback(process.kill)
        return process

    def cli(self, *arguments: object, stdin: str = "", **options: Any) -> subprocess.CompletedProcess[str]:
        """Run `harness ARGUMENTS` to its end, in a real process."""
        process = self.start(*arguments, stdin=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(stdin, timeout=120)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
