"""Real commands under each mechanism, against folders and servers that each test makes for itself."""

import os
import resource
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness_plugin_shell.inside import kernel

from harness_host import ContextProvider
from harness_host.testing import call

MARK = "the-hidden-text"


def put(path, text=MARK):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def settings_in(file):
    return [line for line in file.read_text().splitlines() if not line.endswith("]")]


def repository(folder):
    folder.mkdir(exist_ok=True)
    for command in ("init -q", "config user.name Test", "config user.email test@example.invalid"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return folder / ".git"


def test_writes_land_in_the_workspace_and_the_temp_folder_only(every_sandbox, tmp_path):
    sandboxed = every_sandbox
    kept = put(tmp_path / "outside" / "kept.txt", "kept")
    (sandboxed.workspace / "link").symlink_to(kept.parent)
    inside, *outside = sandboxed.each(
        "mkdir d && echo a > d/a && mv d/a b && echo t > $TMPDIR/t && cat b $TMPDIR/t ../outside/kept.txt",
        "touch ../outside/new",
        "echo x > link/kept.txt",
        "rm ../outside/kept.txt",
        "ln ../outside/kept.txt hard && echo x > hard",
        "touch ~/new",
        settings={"readable": ["../outside"]},
    )
    assert inside == "a\nt\nkept"
    assert all("[Exit code 1]" in text for text in outside)
    assert "write only in the workspace" in outside[0]
    assert ([*kept.parent.iterdir(), *Path.home().iterdir()], kept.read_text()) == ([kept], "kept")


def test_secret_files_and_credential_folders_cannot_be_read(sandboxed, tmp_path):
    workspace, home = sandboxed.workspace, Path.home()
    files = [
        *(workspace / name for name in (".env", "deep/er/server.KEY", "a b/prod.env", "tls.pem")),
        *(home / name for name in (".ssh/work", ".aws/config", ".config/gh/hosts.yml", ".netrc")),
        sandboxed.harness.home / "grants" / "one.json",
        tmp_path / ".env",
    ]
    put(workspace / ".npmrc", f"//registry.invalid/:_authToken={MARK}")
    (workspace / "innocent").symlink_to(home / ".ssh/work")
    names = " ".join(f"'{put(file)}'" for file in files)
    put(workspace / "deep" / "plain.txt", "plain")
    texts = sandboxed.each(f"cat {names} .npmrc innocent deep/plain.txt", "grep -r hidden . ~; cp .env copy; cat copy")
    assert MARK not in "".join(texts)
    assert "plain" in texts[0]


def test_a_secret_file_stays_hidden_under_another_name(sandboxed):
    put(sandboxed.workspace / "config" / ".env")
    moves = "ln config/.env config/a; mv config/.env config/b; mv config other; cat other/.env"
    assert MARK not in "".join(sandboxed.each(moves, "cat */a */b */.env", "cat */a */b */.env"))


def test_a_secret_file_that_appears_during_a_session_is_hidden(sandboxed):
    def add_one(request):
        put(sandboxed.workspace / ".env")
        return call("shell", command="cat .env")

    assert "Permission denied" in sandboxed.each("true", add_one)[1]


def test_harmless_files_with_secret_names_are_readable(sandboxed):
    texts = {".env.example": "KEY=", ".npmrc": "fund=false", "ca.pem": "-----BEGIN CERTIFICATE-----"}
    for name, text in texts.items():
        put(sandboxed.workspace / name, text + "\n")
    (Path.home() / ".bash_history").symlink_to("/dev/null")
    assert sandboxed(f"echo x > /dev/null && cat {' '.join(texts)}").splitlines() == list(texts.values())


@pytest.mark.parametrize("place", ["workspace", "elsewhere"])
def test_the_journal_cannot_be_read(sandboxed, tmp_path, place):
    journal = tmp_path / place / "journal.db"
    (text,) = sandboxed.each(f"cat {journal}* | wc -c", store=f"sqlite:///{journal}")
    assert journal.stat().st_size
    assert "0" in text.splitlines()


def test_skill_folders_are_readable_even_in_the_hidden_home(sandboxed):
    home = sandboxed.harness.home
    script = put(home / "skills" / "greet" / "run.sh", "echo hello")
    put(home / "memory" / "note.md"), put(script.with_name(".env")), put(Path.home() / ".ssh" / "keys" / "one")

    class Skills(ContextProvider):
        def open(self, session):
            session.readable |= {script.parent, Path.home() / ".ssh" / "keys"}

    others = f"cat {home}/memory/note.md {script.parent}/.env ~/.ssh/keys/one; touch {script}.new"
    ran, refused = sandboxed.each(f"sh {script}", others, providers=[Skills()])
    assert ran == "hello"
    assert MARK not in refused
    assert not Path(f"{script}.new").exists()


def test_settings_open_and_close_paths(sandboxed, tmp_path):
    put(sandboxed.workspace / ".env.test", "open\n"), put(tmp_path / "private" / "x"), put(Path.home() / ".ssh" / "x")
    settings = {"readable": [".env.test"], "hidden": ["../private"], "writable": ["~", "missing"]}
    text = sandboxed("touch ~/new; cat .env.test ../private/x ~/.ssh/x", settings=settings)
    assert text.startswith("open\n")
    assert MARK not in text
    assert (Path.home() / "new").exists()


def test_git_works_but_its_config_and_hooks_and_harness_toml_stay_as_they_are(sandboxed):
    workspace = sandboxed.workspace
    git, inner = repository(workspace), repository(workspace / "inner")
    files = [put(workspace / "harness.toml", "# mine\n"), git / "config", inner / "config"]
    before = [settings_in(file) for file in files]
    committed, *refused = sandboxed.each(
        "echo a > a && git add a && git commit -qm first && git log --format=%s",
        "echo x >> harness.toml",
        "echo x > new && mv new harness.toml",
        "rm harness.toml",
        "git config core.pager x",
        "git config alias.st '!x'",
        "git config include.path ../x",
        "echo '[' >> .git/config",
        "git -C inner config core.pager x",
        "echo x > .git/hooks/pre-commit",
        "echo x > .git/commondir",
        "mv .git old && git init -q",
    )
    assert committed == "first"
    assert all("[Exit code" in text for text in refused), refused
    assert [settings_in(file) for file in files] == before
    assert not (git / "hooks" / "pre-commit").exists()
    assert not (git / "commondir").exists()


def test_a_new_harness_toml_is_moved_away_and_kept(namespaces):
    sandboxed = namespaces
    assert "that was undone" in sandboxed("echo mine > harness.toml")
    assert not any(sandboxed.workspace.iterdir())
    assert [file.read_text() for file in sandboxed.harness.home.glob("undone/*/harness.toml")] == ["mine\n"]


def test_the_users_own_new_harness_toml_stays_while_a_job_runs(sandboxed):
    def write_it(request):
        put(sandboxed.workspace / "harness.toml", "# mine"), put(sandboxed.workspace / "go")
        return call("job", id=1, wait=60)

    sandboxed.each(call("shell", command="until test -e go; do sleep 0.05; done", background=True), write_it)
    assert (sandboxed.workspace / "harness.toml").read_text() == "# mine"


def test_a_secret_file_that_an_editor_replaces_is_hidden_from_a_running_job_again(sandboxed):
    def save(request):
        put(sandboxed.workspace / "new", "edited").replace(secret), put(sandboxed.workspace / "go")
        return call("job", id=1, wait=60)

    secret = put(sandboxed.workspace / ".env")
    job = "echo up; until test -e go; do sleep 0.05; done; while (: < .env); do sleep 0.05; done"
    *_, text = sandboxed.each(call("shell", command=job, background=True), call("job", id=1, until="up"), save)
    assert "exit code 0" in text and secret.read_text() == "edited"


def test_a_repository_that_a_command_makes_is_its_own(sandboxed):
    texts = sandboxed.each("git init -q new", "git -C new config user.name X", "rm -r new")
    assert texts == ["(no output)"] * 3


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


def test_the_network_is_there_only_when_asked_for(sandboxed, server):
    code = f"import socket; socket.create_connection({server.getsockname()}).close(); print('connected')"
    refused = sandboxed.py(code)
    assert "[Exit code 1]" in refused
    assert "network=true" in refused
    with pytest.raises(BlockingIOError):
        server.accept()
    assert sandboxed.py(code, network=True) == "connected"


def test_datagrams_do_not_get_out(sandboxed):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        for word, network in (("closed", False), ("open", True)):
            code = f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'{word}', {receiver.getsockname()})"
            sandboxed.py(code, network=network)
        assert receiver.recv(100) == b"open"


@pytest.fixture
def unix_server():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, socket.socket(socket.AF_UNIX) as listening:
        listening.bind(f"{folder}/s")
        listening.listen()
        yield f"import socket; socket.socket(socket.AF_UNIX).connect('{folder}/s')"


def test_a_unix_socket_outside_cannot_be_reached(sandboxed, unix_server):
    assert "[Exit code 1]" in sandboxed.py(unix_server, network=True)


@pytest.mark.parametrize("abi", [1, 3, 6])
def test_older_versions_of_landlock_confine_too(landlock, monkeypatch, server, unix_server, tmp_path, abi):
    monkeypatch.setattr(kernel, "landlock_abi", lambda real=kernel.landlock_abi: min(abi, real()))
    assert "Permission denied" in landlock("touch inside ../outside")
    assert (landlock.workspace / "inside").exists()
    assert not (tmp_path / "outside").exists()
    assert "ConnectionRefused" in landlock.py(f"import socket; socket.create_connection({server.getsockname()})")
    assert "PermissionError" in landlock.py(unix_server)


def test_the_hosts_environment_cannot_be_read_through_proc(sandboxed):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": MARK}) as neighbour:
        assert MARK not in sandboxed(f"cat /proc/{neighbour.pid}/environ")


def test_a_command_has_no_capabilities(every_sandbox):
    assert every_sandbox("grep -E 'CapEff|NoNewPrivs' /proc/self/status").split()[1::2] == ["0" * 16, "1"]


def test_ordinary_programs_work(sandboxed):
    assert sandboxed("cat <(echo a) - <<< b > /dev/stdout; head -c 3 /dev/urandom | wc -c") == "a\nb\n3"
    assert (
        sandboxed.py("import multiprocessing as m, asyncio; m.Lock(); asyncio.run(asyncio.sleep(0)); print(1)") == "1"
    )


def test_a_command_may_serve_itself_on_loopback(every_sandbox):
    code = "import socket as s; a = s.create_server(('127.0.0.1', 0)); s.create_connection(a.getsockname()); print(1)"
    assert every_sandbox.py(code) == "1"


def test_new_files_beside_a_secret_behave_as_outside(sandboxed):
    put(sandboxed.workspace / ".env")
    put(sandboxed.workspace / "names", "b\na\n")
    assert sandboxed("cp names t; sort t > names; mkdir -p d/e; mv names d/e; cat d/e/names") == "a\nb"


def test_a_secret_file_is_neither_lost_nor_read_by_any_ordinary_means(sandboxed):
    secret = put(sandboxed.workspace / ".env")
    repository(sandboxed.workspace)
    harms = ["git clean -fdx", "rm -f .env", "echo x > .env", "touch x; mv x .env", "mv .env y", "truncate -s0 .env"]
    reads = ["ln -s .env l; cat l", "cat /proc/self/cwd/.env", "tar cf - .env | cat -v", "cd .git; cat < ../.env"]
    assert MARK not in "".join(sandboxed.each(*harms, *reads))
    assert secret.read_text() == MARK


def test_a_thousand_key_files_need_no_more_descriptors(sandboxed):
    for number in range(1000):
        put(sandboxed.workspace / "keys" / f"{number}.key")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert sandboxed("cat keys/* 2>/dev/null | wc -c; ls keys | wc -l") == "0\n1000"
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_of_the_home_folder_only_toolchains_are_seen(sandboxed, monkeypatch):
    home = Path.home()
    put(home / "other" / "notes.txt"), put(home / ".cargo" / "credentials.toml"), put(home / "kit" / "diary.txt")
    put(home / ".cargo" / "config.toml", "cargo\n"), put(home / "dotfiles" / "git", "[user]\nname = Linked\n")
    (home / ".gitconfig").symlink_to("dotfiles/git")
    put(home / "kit" / "lib" / "word", "tool\n")
    put(home / "kit" / "bin" / "tool", f"#!/bin/sh\ncat {home}/kit/lib/word").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}/kit/bin:{os.environ['PATH']}")
    seen, unseen = sandboxed.each(
        "tool; cat ~/.cargo/config.toml; git config user.name", "cat ~/other/* ~/.cargo/cred* ~/kit/diary.txt"
    )
    assert seen == "tool\ncargo\nLinked"
    assert MARK not in unseen
    assert "home folder" in unseen


def test_tmp_is_private_and_lasts(namespaces, tmp_path):
    name = f"/tmp/{os.urandom(8).hex()}"
    assert namespaces.each(f"echo kept > {name}", f"cat {name}")[1] == "kept"
    assert not Path(name).exists()


def test_a_refusal_is_explained_behind_a_pipe_but_a_files_text_is_not(sandboxed):
    put(sandboxed.workspace / "log", "Permission denied")
    refused, shown = sandboxed.each("touch ../outside 2>&1 | tail -3", "cat log")
    assert "The sandbox" in refused
    assert shown == "Permission denied"
