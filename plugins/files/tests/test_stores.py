import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness_plugin_files import DiskFiles, MemoryFiles

from harness_host.testing import FileStoreSuite


@pytest.fixture
def root(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "a.txt").write_text("outside")
    (tmp_path / "root").mkdir()
    return tmp_path.resolve() / "root"


@pytest.fixture(params=["disk", "memory"])
def store(request, root):
    return DiskFiles(root) if request.param == "disk" else MemoryFiles()


class TestStores(FileStoreSuite):
    pass


def test_a_file_is_not_a_folder(store):
    store.write("a", b"x")
    with pytest.raises(NotADirectoryError):
        store.write("a/b", b"x")
    with pytest.raises(FileNotFoundError):
        list(store.walk("none"))


@pytest.mark.parametrize("path", ["file", "folder/a.txt", "folder/new.txt", "dangling", "loop/../file", "~/a", "a\0"])
def test_no_link_or_trick_leads_outside(root, path):
    outside = root.parent / "outside"
    links = {"file": outside / "a.txt", "folder": outside, "dangling": outside / "new.txt", "loop": "loop"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    store = DiskFiles(root)
    with pytest.raises(OSError) as raised:
        store.resolve(path)
    assert not isinstance(raised.value, FileNotFoundError)
    for method in (store.read, store.delete, lambda path: store.write(path, b"x")):
        with pytest.raises(OSError):
            method(path)
    assert list(store.walk()) == []
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"a.txt": "outside"}


def test_a_link_swapped_in_after_the_check_is_not_followed(root):
    class Raced(DiskFiles):
        def _locate(self, path, write=False):
            real = super()._locate(path, write)
            (root / "sub").symlink_to(root.parent / "outside")
            return real

    for method in (Raced(root).read, lambda path: Raced(root).write(path, b"x")):
        with pytest.raises(OSError):
            method("sub/a.txt")
        (root / "sub").unlink()
    assert (root.parent / "outside" / "a.txt").read_text() == "outside"


def test_a_write_keeps_permissions_and_links_and_leaves_no_draft(root):
    store = DiskFiles(root)
    store.write("run.sh", b"old")
    (root / "run.sh").chmod(0o751)
    (root / "link").symlink_to("run.sh")
    with (root / "run.sh").open("rb") as reader:
        store.write("link", b"new")
        assert reader.read() == b"old"
    assert (store.read("run.sh"), store.status("run.sh").st_mode & 0o777) == (b"new", 0o751)
    assert (root / "link").is_symlink()
    assert sorted(file.name for file in root.iterdir()) == ["link", "run.sh"]


def test_a_full_disk_leaves_the_old_file(root):
    (root / "a").write_text("old")
    code = (
        "import resource, sys; from harness_plugin_files import DiskFiles;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)); DiskFiles(sys.argv[1]).write('a', bytes(100))"
    )
    done = subprocess.run([sys.executable, "-c", code, root], capture_output=True, text=True)
    assert "File too large" in done.stderr
    assert {file.name: file.read_text() for file in root.iterdir()} == {"a": "old"}


def test_a_read_only_file_is_refused():
    # In a process that is not root, to which no file is read-only.
    code = """
import os, tempfile
from harness_plugin_files import DiskFiles
if os.getuid() == 0:
    os.setuid(65534)
with tempfile.TemporaryDirectory(dir="/tmp") as folder:
    DiskFiles(folder).write("a", b"old")
    os.chmod(f"{folder}/a", 0o444)
    DiskFiles(folder).write("a", b"new")
"""
    assert (
        "The file is read-only" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_further_roots_and_readable_paths(root):
    outside, readable = root.parent / "outside", set()
    store, file = DiskFiles(root, readable=readable), str(outside / "a.txt")
    with pytest.raises(PermissionError):
        store.read(file)
    readable.add(outside)
    assert (store.read(file), list(store.walk(str(outside)))) == (b"outside", [file])
    with pytest.raises(PermissionError, match="only be read"):
        store.write(file, b"x")
    DiskFiles(root, roots=[outside]).write("../outside/a.txt", b"x")
    assert Path(file).read_text() == "x"


def test_a_private_folder_is_out_of_bounds_except_for_what_is_readable_in_it(root):
    for name in ("home/grants", "home/skills/a.md"):
        DiskFiles(root).write(name, b"x")
    store = DiskFiles(root, private=[root / "home"], readable=[root / "home/skills"])
    assert (list(store.walk()), store.read("home/skills/a.md")) == ([], b"x")
    for method in (lambda: store.read("home/grants"), lambda: store.write("home/skills/a.md", b"y")):
        with pytest.raises(PermissionError):
            method()


def test_pipes_and_large_files_are_refused_at_once(root):
    os.mkfifo(root / "pipe")
    (root / "big").write_bytes(bytes(11))
    store = DiskFiles(root, max_bytes=10)
    with pytest.raises(OSError, match="not a regular file"):
        store.read("pipe")
    with pytest.raises(OSError, match="max_file_bytes"):
        store.read("big")
    assert list(store.walk()) == ["big"]


def test_an_ignored_folder_can_be_walked_by_name(store):
    store.write(".gitignore", b"\xef\xbb\xbfbuild/\r\n*.log\r\n[z-a]\r\n!\r\n\\\r\n")
    for name in ("build/deep/a.js", "src/a.py", "src/a.log", ".git/config"):
        store.write(name, b"")
    assert list(store.walk()) == [".gitignore", "src/a.py"]
    assert list(store.walk("src")) == ["src/a.py"]
    assert list(store.walk("build/deep")) == ["build/deep/a.js"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("seed", range(25))
def test_a_walk_ignores_what_git_does(store, root, tmp_path, seed):
    rng = random.Random(seed)
    patterns = ["a", "a/", "/b", "*.log", "b/*.py", "**/c", "a/**/x.py", "x.*", "b/*", "*", "*/", "[ab]/c", "b/**"]
    folders = ["", "a/", "b/", "a/b/", "b/c/", "a/b/c/"]
    files = {folder + name: "" for folder in folders for name in ("x.py", "y.log")}
    for folder in ("", rng.choice(folders[1:])):
        files[f"{folder}.gitignore"] = "\n".join(rng.choice(["", "", "!"]) + p for p in rng.sample(patterns, 4))
    for name, text in files.items():
        store.write(name, text.encode())
        DiskFiles(root).write(name, text.encode())
    command = "git init -q . && git -c core.excludesFile= ls-files --others --exclude-standard"
    listed = subprocess.run(command, shell=True, cwd=root, capture_output=True, text=True, check=True).stdout
    assert sorted(store.walk()) == sorted(listed.split()), {name: text for name, text in files.items() if text}
