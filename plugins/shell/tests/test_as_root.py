"""What only root can set up. For any other user, the other tests already are the unprivileged ones."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import harness_host

NOBODY = 65534


def reachable(paths):
    """Options for a private view of the machine in which these folders are not behind one that is closed to others."""
    closed = {path: [each for each in path.parents if not each.stat().st_mode & 1] for path in sorted(paths)}
    options = [word for top in {above[-1] for above in closed.values() if above} for word in ("--tmpfs", top)]
    for path in (path for path, above in closed.items() if above):
        options += ["--dir", path, "--ro-bind", path, path]
    return options


if os.geteuid() == 0:

    def test_the_same_holds_for_an_unprivileged_user():
        if not (shutil.which("bwrap") and shutil.which("setpriv")):
            pytest.skip("needs bubblewrap and setpriv")
        tests = Path(__file__).parent
        needed = {Path(sys.base_prefix), Path(sys.prefix), Path(harness_host.__file__).parent.parent, tests.parent}
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            os.chown(folder, NOBODY, NOBODY)
            view = ["bwrap", "--dev-bind", "/", "/", "--cap-add", "ALL", *reachable({p.resolve() for p in needed})]
            user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--inh-caps=-all"]
            chosen = "test_sandbox or test_reading or test_denied or server_started or background_jobs or temp_folder"
            chosen += " or remotes_token or tokens_survive"
            command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests, "-k", chosen]
            env = {"PATH": "/usr/bin:/bin", "HOME": folder, "TMPDIR": folder}
            done = subprocess.run([*view, *user, *command], env=env, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "skipped" not in done.stdout, done.stdout

    def test_root_can_work_in_another_users_folder_and_is_still_confined(sandboxed, tmp_path):
        os.chown(sandboxed.workspace, NOBODY, NOBODY)
        (sandboxed.workspace / ".env").write_text("the-hidden-text")
        assert "the-hidden-text" not in sandboxed("touch inside ../outside; cat .env")
        assert (sandboxed.workspace / "inside").exists()
        assert not (tmp_path / "outside").exists()
