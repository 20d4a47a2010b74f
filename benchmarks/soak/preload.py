"""What the processes that get killed would each have to import."""

from importlib import import_module

from harness_host import Host

Host()
for name in (
    *("anyio._backends._asyncio", "docstring_parser", "filelock", "httpcore2", "harness_host.cli.run"),
    *("harness_plugin_models.chat", "harness_plugin_shell.executor", "harness_plugin_shell.subjects"),
):
    import_module(name)
