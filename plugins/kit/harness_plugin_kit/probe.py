"""What `harness conform` learns in a fresh process: `probe.py import PLUGIN` or `probe.py prompts`.

It runs as a script, so that no plugin has been imported when the clock starts.
"""

import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

_STARTED = time.monotonic()


def _import_cost(launch: Any, plugin: str) -> dict[str, Any]:
    import packaging.requirements  # noqa: F401 (the loader's own need, which is not the plugin's cost)

    from harness_host import Host

    Host(launch.layers, only=())
    known, cpu, wall = set(sys.modules), time.process_time(), time.monotonic()
    loaded = Host(launch.layers, only=[plugin]).plugins[plugin]
    cost = {"host": (cpu, wall - _STARTED), "plugin": (time.process_time() - cpu, time.monotonic() - wall)}
    own = loaded.claims[0].module.partition(".")[0]
    packages = {name for name in sys.modules.keys() - known if "." not in name and not name.startswith("_")}
    return {**cost, "packages": sorted(packages - sys.stdlib_module_names - {own})}


async def _prompts(launch: Any) -> dict[str, dict[str, str]]:
    from harness_host import resolved, to_json
    from harness_plugin_kit.conformance import scratch_session, tools_of

    prompts = {}
    async with scratch_session(launch) as session:
        for name, plugin in launch.host.plugins.items():
            prompts[name] = {f"tool {tool.name}": to_json(tool.spec) for tool in tools_of(plugin, session)}
            for provider in plugin.records.get("harness_context_providers", ()):
                if text := await resolved(provider.instructions(session)):
                    prompts[name][f"the instructions of {provider.name}"] = text
    return prompts


def main() -> None:
    from harness_host import run_sync
    from harness_host.cli import Launch

    given = json.load(sys.stdin)
    launch = Launch(Path(given["workspace"]), given["config"] and Path(given["config"]), given["flags"])
    with redirect_stdout(sys.stderr):  # a plugin may print
        found = _import_cost(launch, sys.argv[2]) if sys.argv[1] == "import" else run_sync(_prompts(launch))
    print(json.dumps(found))


if __name__ == "__main__":
    main()
