import json

from harness_host.testing import call


def test_undo_restores_a_file_in_a_further_root(harness, tmp_path):
    (file := tmp_path / "library" / "a.txt").parent.mkdir()
    file.write_text("old")
    server = harness.use("files", "models").serve([call("write_file", path=str(file), content="new"), "Done."])
    assert harness.cli("run", "Go.", "--session", "s", "--root", file.parent, *server.flags).returncode == 0
    assert file.read_text() == "new"
    assert json.loads(harness.cli("undo", "s", "--json").stdout) == {"restored": [str(file.resolve())], "kept": []}
    assert file.read_text() == "old"
