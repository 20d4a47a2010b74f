"""This system's source of file events. Imported only once there is a folder to watch."""

import sys

if sys.platform == "linux":
    from harness_host.skills.folder_events import FolderEvents as Events
else:
    from harness_host.skills.tree_events import TreeEvents as Events

__all__ = ["Events"]
