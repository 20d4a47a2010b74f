"""`harness new`."""

import re
import shlex
import sys
from pathlib import Path
from string import Template

import click

import harness_host
from harness_host import SetupError
from harness_host.cli import Launch, json_option, print_json, say

_TEMPLATES = Path(__file__).with_name("templates")
_PREFIX = "harness-plugin-"
_LONGEST_NAME = 48  # a tool named after the plugin must fit in 64


@click.command()
@click.argument("kind", type=click.Choice(["plugin", "rules", "skill"], case_sensitive=False))
@click.argument("name")
@click.option(
    "--in",
    "parent",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to put it. [default: this folder; for a skill, skills/]",
)
@json_option
def new(kind: str, name: str, parent: Path | None, as_json: bool) -> None:
    """Write a plugin, a rule pack or a skill that works as it is."""
    name = _normalised(name)
    if kind == "skill":
        folder, sources = (parent or Path("skills")) / name, ["skill"]
    else:
        folder, sources = (parent or Path()) / f"{_PREFIX}{name}", ["package", kind]
        if name in Launch().host.plugins:
            raise SetupError(f"A plugin named {name} is installed already. Choose another name.")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise SetupError(f"{folder} exists. Choose another name, or move it away.")
    files = _write(folder, sources, name)
    path = shlex.quote(str(folder if folder.is_absolute() else f"./{folder}"))
    steps = [f"harness skills validate {path}"]
    if kind != "skill":
        python = shlex.quote(sys.executable)
        steps = [f"harness add --editable --yes {path}", f"{python} -m pytest {path}", f"harness conform {name}"]
    if as_json:
        return print_json({"path": folder, "files": files, "next": steps})
    say("\n  ".join([f"Wrote {folder}", *(str(file.relative_to(folder)) for file in files)]))
    return say("\n  ".join(["\nNext:", *steps]))


def _normalised(name: str) -> str:
    normal = re.sub(r"[\s_-]+", "-", name.strip().lower()).removeprefix(_PREFIX)
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", normal) or len(normal) > _LONGEST_NAME:
        raise SetupError(
            f"{name!r:.80} cannot be a name. Use up to {_LONGEST_NAME} letters from a to z, digits and hyphens, "
            "starting with a letter, as in acme-billing."
        )
    return normal


def _write(folder: Path, sources: list[str], name: str) -> list[Path]:
    values = {"name": name, "identifier": name.replace("-", "_"), "host_version": harness_host.__version__}
    files = []
    for root in (_TEMPLATES / source for source in sources):
        for template in root.rglob("*.in"):
            file = folder / str(template.relative_to(root).with_suffix("")).replace("NAME", values["identifier"])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(Template(template.read_text(encoding="utf-8")).substitute(values), encoding="utf-8")
            files.append(file)
    return sorted(files)
