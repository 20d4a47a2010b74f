"""The options that commands share. They reach a command as one `launch` argument."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from harness_host.cli.launch import Launch
from harness_host.core.plugins.settings import flags_of, is_list, merge, nested
from harness_host.core.spec.errors import SetupError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_FILE = click.Path(dir_okay=False, resolve_path=True, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_PLACE = (
    click.option("--workspace", type=_FOLDER, help="The folder to work in. [default: this one]"),
    click.option("--config", type=_FILE, help="A settings file, which needs no `harness trust`."),
    click.option("--store", "set__store", metavar="URL", help="The journal. [default: SQLite in HARNESS_HOME]"),
    click.option("--disable", "set__disable", metavar="PLUGIN", multiple=True, help="Do not load this plugin."),
)
_RUN = (
    click.option("--model", "set__model", metavar="SPEC", help="Such as anthropic:NAME, ollama:NAME or local."),
    click.option("--base-url", "set__base_url", metavar="URL", help="The model service's address."),
    click.option("--max-steps", "set__loop__max_steps", type=int, help="Stop after this many steps."),
    click.option(
        "--require-verified",
        "set__loop__require_verified",
        is_flag=True,
        default=None,
        help="Fail if no rule verified it.",
    ),
    click.option("--context-window", "set__context_window", type=int, metavar="TOKENS", help="The model's window."),
)


def _with_launch(command: Callable[..., Any], options: tuple[Any, ...], runs_agents: bool) -> Callable[..., Any]:
    @functools.wraps(command)
    def gathered(workspace: Path | None, config: Path | None, **parameters: Any) -> Any:
        flags: dict[str, Any] = {}
        context = click.get_current_context()
        paths = context.meta.get("setting paths", {})
        for name in [name for name in parameters if name.startswith("set__")]:
            value = parameters.pop(name)
            if name == "set__disable":
                value = tuple(item for each in value for item in each.split(","))
            if value not in (None, ()):
                keys = paths.get(name) or name.split("__")[1:]
                flags = merge(flags, nested(keys, list(value) if isinstance(value, tuple) else value))
        launch = Launch(workspace or Path.cwd(), config, flags, runs_agents=runs_agents)
        context.meta["launch"] = launch
        return command(launch=launch, **parameters)

    for option in reversed(options):
        option(gathered)
    return gathered


def place_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """`--workspace`, `--config`, `--store` and `--disable`, for a command that runs no agent."""
    return _with_launch(command, _PLACE, runs_agents=False)


def run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Those and the model's options. With `cls=RunCommand`, the plugins' flags too."""
    return _with_launch(command, (*_RUN, *_PLACE), runs_agents=True)


class RunCommand(click.Command):
    """A command that takes the flags of the plugins. They are imported for it only if the line needs them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {name for parameter in self.params for name in parameter.opts}
        if unknown := {word.partition("=")[0] for word in args if word.startswith("--") or word == "-h"} - known:
            try:
                self._add_flags(ctx, args, known, strict=not unknown <= {"-h", "--help"})
            except SetupError:
                if not unknown & {"-h", "--help"}:
                    raise
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *ctx.meta.get("plugin flags", ())]

    def _add_flags(self, ctx: click.Context, args: list[str], known: set[str], strict: bool) -> None:
        host = Launch.before_parsing(args).host
        options, paths = ctx.meta.setdefault("plugin flags", []), ctx.meta.setdefault("setting paths", {})
        for plugin in host.plugins.values():
            model = plugin.settings_model
            for key, flag in flags_of(model).items():
                if flag.name in known:
                    raise SetupError(
                        f"Plugin {plugin.name} claims {flag.name}, which is taken. Use --disable {plugin.name}."
                    )
                known.add(flag.name)
                name, info = f"set__{len(paths)}", model.model_fields[key]
                paths[name] = ["plugins", plugin.name, key]
                kind: dict[str, Any] = {"metavar": flag.metavar, "multiple": is_list(model, key)}
                if info.annotation is bool:
                    kind = {"is_flag": True, "default": None}
                elif info.annotation in (Path, Path | None, list[Path]):  # a resume may run in another folder
                    kind["type"] = click.Path(resolve_path=True)
                options.append(click.Option([flag.name, name], help=info.description, **kind))
        if strict and any(plugin.status == "failed" and plugin.module is None for plugin in host.plugins.values()):
            host.check()  # the flag may be that plugin's
