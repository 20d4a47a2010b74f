"""Agent Skills: the format, the catalog and its watcher. The `skills` plugin brings them to an agent."""

from pathlib import Path

from harness_host.skills.catalog import Catalog, Snapshot, scan
from harness_host.skills.front_matter import Unreadable
from harness_host.skills.skill import Skill, load_skill, parse_skill, read_file, validate_skill
from harness_host.skills.tree import Place, Skipped

_HOST = Path(__file__).parent.parent
# The skills that come with the host: inside the package in a wheel, and beside it in a checkout.
SHIPPED = _HOST / "_bundled" / "_skills" if (_HOST / "_bundled" / "_skills").is_dir() else _HOST.parent / "skills"

__all__ = [
    "SHIPPED",
    "Catalog",
    "Place",
    "Skill",
    "Skipped",
    "Snapshot",
    "Unreadable",
    "load_skill",
    "parse_skill",
    "read_file",
    "scan",
    "validate_skill",
]
