"""Gets a model ready, and keeps one copy of it in memory for the whole process."""

import asyncio
import json
import math
import os
import sys
import threading
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harness_host import SetupError, digest, in_thread
from harness_plugin_local.dialect import tag_for

_CACHE_BLOCK = 512  # tokens; the runner allocates whole blocks
_loaded: dict[Path, "Engine"] = {}
_loading = threading.Lock()


class Engine:
    """On the CPU the runner caches every request and never evicts one, so it is replaced when it is full."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._runner, self._cached_tokens = self._new_runner(), 0
        self.context_window: int = self._runner.max_sequence_length()
        added = json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]
        self.control_tokens: list[str] = [token["content"] for token in added if token["special"]]
        self.tag = tag_for([token["content"] for token in added])

    def runner(self, cache_tokens: int) -> Any:
        """The runner, or a new one if its cache is full. This blocks. Keep the runner while its stream is read."""
        with self._lock:
            if self._cached_tokens > cache_tokens:
                self._runner = None  # freed before the next is loaded
                self._runner, self._cached_tokens = self._new_runner(), 0
            return self._runner

    def count(self, tokens: int) -> None:
        """Record that the runner has cached a request of this many tokens."""
        self._cached_tokens += math.ceil(tokens / _CACHE_BLOCK) * _CACHE_BLOCK

    def _new_runner(self) -> Any:
        from mistralrs import Runner, Which

        which: Any = Which.Plain(str(self._folder), from_uqff="model-0.uqff")
        try:
            return Runner(which, max_seqs=1)
        except ValueError as error:
            raise SetupError(f"Cannot load {self._folder}: {error}. Delete it to have it made again.") from None


async def engine_for(source: str | Path, quantization: str) -> Engine:
    """`source` is a name on the hub, or a folder. Only the first use of a name needs the network."""
    target = await in_thread(_cached_copy, source, quantization)
    if not target.exists():
        await _prepare(source, quantization, target)
    return await in_thread(_load, target)


def _cached_copy(source: str | Path, quantization: str) -> Path:
    from huggingface_hub import cached_assets_path

    files = sorted(file for file in source.iterdir() if file.is_file()) if isinstance(source, Path) else []
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return cached_assets_path("harness-host", "local", quantization) / digest(str(source), stamps, version("mistralrs"))


async def _prepare(source: str | Path, quantization: str, target: Path) -> None:
    command = (sys.executable, "-P", Path(__file__).with_name("prepare.py"), source, quantization, target)
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
    )
    try:
        said, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        cause = said.decode(errors="replace").strip() or f"it ended with {process.returncode}. Free some memory"
        raise SetupError(f"Cannot prepare the model {source}: {cause.rstrip('.')}.")


def _import_quietly() -> None:
    """The engine reads RUST_LOG when it is imported. The variable must not stay, since commands would inherit it."""
    if "RUST_LOG" not in os.environ:
        os.environ["RUST_LOG"] = "error"
        try:
            import_module("mistralrs")
        finally:
            del os.environ["RUST_LOG"]


def _load(folder: Path) -> Engine:
    with _loading:
        if folder not in _loaded:
            _import_quietly()
            _loaded[folder] = Engine(folder)
        return _loaded[folder]
