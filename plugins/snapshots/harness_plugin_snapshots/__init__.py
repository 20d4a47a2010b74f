"""Records every change to the workspace, for rules, diff and undo."""
