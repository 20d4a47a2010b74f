import pytest

from harness_host import Host, SetupError
from harness_host.cli import Launch

ACME = """
class Settings(Options):
    limit: int = 5

@hookimpl
def harness_verifier_rules():
    return [rule(on="answer", name="acme_rule")(lambda check: None)]
"""


@pytest.fixture
def files(harness, tmp_path):
    """Writes the system's, the user's or the workspace's settings."""
    folders = {"system": tmp_path / "system/harness-host", "user": harness.home, "workspace": harness.workspace}

    def write(place, content, trusted=True):
        folders[place].mkdir(parents=True, exist_ok=True)
        (file := folders[place] / "harness.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        if place == "workspace" and trusted:
            harness.host().trust(harness.workspace).grant([file])
        return file

    return write


@pytest.fixture
def launch(harness):
    return lambda **flags: Launch(harness.workspace, flags=flags, runs_agents=True)


def test_each_source_overrides_the_one_before(files, launch, monkeypatch):
    for steps, place in enumerate(("system", "user", "workspace"), 1):
        files(place, f"[loop]\nmax_steps = {steps}\n" + "max_retries = 9" * (place == "system"))
        assert launch().settings.loop.max_steps == steps
    monkeypatch.setenv("HARNESS_LOOP__MAX_STEPS", "4")
    assert launch().settings.loop.max_steps == 4
    loop = launch(loop={"max_steps": 5}).settings.loop
    assert (loop.max_steps, loop.max_retries) == (5, 9)


def test_the_last_config_decides_which_plugins_are_imported(harness):
    first, last = harness.write("a.toml", ""), harness.write("b.toml", 'disable = ["todo"]')
    assert Launch.before_parsing(["--config", str(first), f"--config={last}"]).settings.disable == ["todo"]


def test_the_library_reads_no_file_of_the_machine(files):
    files("user", 'model = "a:b"')
    assert Host(only=()).settings.model is None


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ('modle = "a:b"', "modle: no such key. Did you mean 'model'?"),
        ("[loop]\nmax_step = 1", "loop.max_step: no such key. Did you mean 'max_steps'?"),
        ("[Loop]\nmax_steps = 1", "Did you mean 'loop'?"),
        ("[loop]\nmax_steps = 0", "loop.max_steps: Input should be greater"),
        ("[plugins.termination]\nmax_token = 1", "termination.max_token: no such key. Did you mean 'max_tokens'"),
        ("[plugins.terminaton]\nmax_tokens = 1", "Did you mean 'termination'?"),
        ("model = ", "not valid TOML"),
        ('model = "a"'.encode("utf-16"), "Save it as UTF-8"),
        ("#" * 1_000_001, "limits.config_bytes"),
    ],
    ids=range(9),
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(files, launch, content, told):
    file = files("user", content)
    with pytest.raises(SetupError) as caught:
        launch().host.check()
    assert str(file) in str(caught.value) and told in str(caught.value)


def test_a_file_saved_on_windows_reads_the_same(files, launch):
    files("workspace", "\ufeff[loop]\r\nmax_steps = 7\r\n")
    assert launch().settings.loop.max_steps == 7


def test_a_workspace_file_counts_only_while_it_is_trusted(harness, files):
    harness.use("retry").write("flow.toml", '[[agents]]\nname = "a"\ntools = ["own:hello"]')
    harness.write("own.py", "def hello():\n    return 'hi'")
    files("workspace", "[loop]\nmax_steps = 7", trusted=False)
    run = ("run", "--flow", "flow.toml")
    refused = harness.cli(*run)
    assert refused.returncode == 2 and "harness trust" in refused.stderr
    assert harness.cli(*run, "--config", harness.write("other.toml", "")).returncode == 2
    assert harness.cli(*run, "--config", "harness.toml").returncode == 0
    assert harness.cli("trust").returncode == harness.cli(*run).returncode == 0
    files("workspace", "[loop]\nmax_steps = 8", trusted=False)
    assert harness.cli(*run).returncode == 2


@pytest.mark.parametrize(
    ("workspace", "told"),
    [
        ("require = []", None),
        ('require = ["acme>=3"]', "version 2.0 is installed"),
        ('require = ["absent"]', "it is not installed"),
        ('require = []\ndisable = ["acme"]', "it is disabled"),
        ("[plugins.acme]\nlimit = 99", "its setting limit is overridden"),
        ('[rules.acme_rule]\nlevel = "warn"', "would weaken acme"),
        ("[rules.acme_rule]\nenabled = false", "would weaken acme"),
    ],
)
def test_a_required_plugin_cannot_be_missing_disabled_or_weakened(files, launch, install, workspace, told):
    install("acme", ACME, version="2.0")
    files("system", 'require = ["acme>=2"]\n[plugins.acme]\nlimit = 1')
    files("workspace", workspace)

    def start():
        host = launch().host
        host.check()
        return host.configured(host.rules["acme_rule"])

    if told is None:
        assert start().enabled
    else:
        with pytest.raises(SetupError, match=told):
            start()


def test_with_no_model_the_error_says_how_to_set_one(harness):
    refused = harness.use("models").cli("run", "Hello")
    assert refused.returncode == 2 and "--model" in refused.stderr
