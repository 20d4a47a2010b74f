"""Agent Skills: the format, the catalog and its watcher. The `skills` plugin brings them to an agent."""

from pathlib import Path

from harness_host.skills.catalog import CATALOG, Catalog, Snapshot, scan
from harness_host.skills.claude import our_tools, read_manifest
from harness_host.skills.front_matter import Unreadable
from harness_host.skills.skill import Bundle, Skill, load_skill, parse_skill, read_file, validate_skill
from harness_host.skills.tree import Place, Skipped

_HOST = Path(__file__).parent.parent
# The skills that come with the host: inside the package in a wheel, and beside it in a checkout.
SHIPPED = _HOST / "_bundled" / "_skills" if (_HOST / "_bundled" / "_skills").is_dir() else _HOST.parent / "skills"

__all__ = [
    "CATALOG",
    "SHIPPED",
    "Bundle",
    "Catalog",
    "Place",
    "Skill",
    "Skipped",
    "Snapshot",
    "Unreadable",
    "load_skill",
    "our_tools",
    "parse_skill",
    "read_file",
    "read_manifest",
    "scan",
    "validate_skill",
]
