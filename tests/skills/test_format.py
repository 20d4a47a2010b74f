import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from harness_host.skills import SHIPPED, Place, Unreadable, parse_skill, scan, validate_skill

GOOD = "---\nname: tea\ndescription: Brews tea.\n---\nBoil water.\n"


def parsed(text):
    return parse_skill(text if isinstance(text, bytes) else text.encode(), Path("/skills/tea/SKILL.md"))


def put(folder, text=GOOD):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(text.replace("name: tea", f"name: {folder.name}"))
    return folder


def faults(snapshot):
    return {each.name: each.problem for each in snapshot.skipped}


def test_every_form_that_people_write_has_its_expected_outcome(tmp_path):
    subprocess.run([sys.executable, Path(__file__).with_name("skill_forms.py"), tmp_path], check=True)
    expected = json.loads((tmp_path / "expected.json").read_text(encoding="utf-8"))
    found = scan([Place(tmp_path / "skills", within=tmp_path)])
    loaded = {skill.path.parent: skill for skill in found.skills.values()}
    reported = {each.path.parent for each in found.skipped}
    assert len(expected) == 23
    for name, want in expected.items():
        folder = tmp_path / "skills" / name
        outcomes = ["loaded"] * (folder in loaded) + ["reported"] * (folder in reported) or ["ignored"]
        assert outcomes == [want["outcome"]], want["form"]
        if skill := loaded.get(folder):
            assert (skill.name, skill.description) == (want["name"], want["description"])
            assert list(skill.allowed_tools) == want.get("allowed_tools", [])
            assert skill.shown_to_model == want.get("shown_to_model", True)
    assert found.skills["tea-timer"].body == "See references/times.md.\n\n---\n\nGive one time."
    assert found.skills["book-room"].argument_hint == "[day] [hour]"
    assert not found.skills["shopping-zh"].user_invocable


@pytest.mark.parametrize(
    ("head", "description"),
    [
        ('description: "Brews\nUse when: thirsty"', "Brews Use when: thirsty"),
        ("description: Brews tea.\n  Use when: thirsty", "Brews tea. Use when: thirsty"),
        ("description:\n  Brews\n  tea.", "Brews tea."),
        ("description: |\n\tBrews tea.", "Brews tea."),
        ("description: [beta] Brews tea.", "[beta] Brews tea."),
        ("description: [beta]", "[beta]"),
        ('description: "Tea" is brewed.', '"Tea" is brewed.'),
        ('description: "Says "hot" twice"', 'Says "hot" twice'),
        ("description: 'Brews tea.' # a comment", "Brews tea."),
        ("description: *Strong* tea.", "*Strong* tea."),
        ("description: `tea` brews: fast", "`tea` brews: fast"),
        ("description: 1.10", "1.10"),
        ("Description: Brews tea.", "Brews tea."),
        ("description:Brews tea.", "Brews tea."),
        ("description:\xa0Brews\xa0tea.", "Brews tea."),
        ("# a comment\nsummary: &text Brews tea.\ndescription: *text", "Brews tea."),
        ("  name: tea\n  description: Brews tea.", "Brews tea."),
        ("description: Brews tea.\nmetadata:\n  note: a: b\nextra: [unclosed", "Brews tea."),
    ],
)
def test_a_description_is_read_as_it_was_meant(head, description):
    assert parsed(f"---\n{head}\n---\nBody").description == description


@pytest.mark.parametrize(
    "content",
    [GOOD.replace("\n", "\r"), "\n\n" + GOOD, GOOD.replace("\n", "  \n"), GOOD.replace("\n---\nB", "\n...\nB")],
)
def test_the_way_a_file_is_saved_makes_no_difference(content):
    skill = parsed(content)
    assert (skill.name, skill.description, skill.body, skill.problems) == ("tea", "Brews tea.", "Boil water.", ())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no front matter"),
        ("---\n---\n", "no description"),
        ("---\ndescription: null\n---\n", "no description"),
        ("---\nname: tea\ndescription: [unclosed\n---\n", "not valid YAML at line 3"),
        ('---\ndescription: "unclosed\n---\n', "not valid YAML at line 2"),
        ("---\n- a list\n---\n", "key: value"),
        ("---\ndescription: x\nloop: &a [*a]\n---\n", "aliases"),
        ("---\ndescription: x\ndeep: " + "[" * 500 + "]" * 500 + "\n---\n", "nested"),
        ("---\ndescription: x\n" + "key: value\n" * 20_000 + "---\n", "over 100,000"),
        (GOOD.encode("utf-16"), "Save it as UTF-8"),
        (GOOD.replace("tea.", "thé.").encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_cannot_be_read_is_refused_with_its_cause(content, cause):
    with pytest.raises(Unreadable, match=cause):
        parsed(content)


def test_a_doubtful_switch_or_pattern_never_gives_more_than_was_meant():
    skill = parsed("---\ndescription: x\ndisable_model_invocation: ture\nallowed-tools: Read Bash (git log\n---\n")
    assert not skill.shown_to_model
    assert skill.allowed_tools == ("Read", "Bash (git log")


def test_whatever_yaml_writes_is_read_back_and_no_damage_raises_anything_else():
    choose = random.Random(1)
    pieces = [*"ab :#'\"[]{}-|>&*!%@`,?\\\n\t茶", "---", ": ", " #"]
    for _ in range(1500):
        description = "".join(choose.choices(pieces, k=choose.randint(1, 12)))
        head = yaml.safe_dump({"name": "tea", "description": description}, allow_unicode=True)
        if description.strip():
            assert parsed(f"---\n{head}---\nBody").description == description.strip()
        try:
            assert parsed(f"---\nname: tea\ndescription: {description}\n{description[::-1]}\n---\n").description
        except Unreadable as error:
            assert str(error).endswith(".")


def test_an_oversized_file_an_alias_bomb_a_loop_and_a_pipe_are_refused_by_name(tmp_path):
    put(tmp_path / "tea")
    os.truncate(put(tmp_path / "huge") / "SKILL.md", 50 * 2**30)  # sparse; reading it would never end
    bomb = "".join(f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]\n" for n in range(30))
    put(tmp_path / "bomb", f"---\nk0: &k0 [lol]\n{bomb}description: *k30\n---\n")
    (tmp_path / "tea" / "up").symlink_to("..")
    (tmp_path / "itself").symlink_to("itself")
    for here, there in ("ab", "ba"):
        (put(tmp_path / here) / f"to-{there}").symlink_to(f"../{there}")
    (tmp_path / "pipe").mkdir()
    os.mkfifo(tmp_path / "pipe" / "SKILL.md")
    found = scan([Place(tmp_path)])
    assert set(found.skills) == {"tea", "a", "b"}
    causes = {"huge": "limits.skill_bytes", "bomb": "aliases", "up": "loop", "itself": "symbolic links"}
    for name, cause in (causes | {"to-b": "1 more", "pipe": "regular file"}).items():
        assert cause in faults(found)[name]


def test_the_search_goes_eight_folders_deep_and_passes_over_environments(tmp_path):
    put(tmp_path.joinpath(*"1234567", "eighth"))
    put(tmp_path.joinpath(*"12345678", "ninth"))
    put(put(tmp_path / "tea") / "env" / "lib" / "vendored")
    (tmp_path / "tea" / "env" / "pyvenv.cfg").touch()
    put(tmp_path / ".git" / "hidden")
    assert set(scan([Place(tmp_path)]).skills) == {"eighth", "tea"}
    assert "tea" in scan([Place(tmp_path / "tea")]).skills


def test_links_out_of_bounds_are_reported_and_not_read(tmp_path):
    outside, workspace = put(tmp_path / "outside" / "tea"), tmp_path / "workspace"
    (workspace / "skills" / "by-file").mkdir(parents=True)
    (workspace / "skills" / "by-file" / "SKILL.md").symlink_to(outside / "SKILL.md")
    (workspace / "skills" / "by-folder").symlink_to(outside)
    (workspace / ".claude").symlink_to(outside.parent)
    folders = [workspace / "skills", workspace / ".claude" / "tea"]
    found = scan(Place(folder, within=workspace) for folder in folders)
    assert not found.skills
    assert [name for name, why in faults(found).items() if "outside" in why] == ["by-file", "by-folder", "tea"]
    assert set(scan(map(Place, folders)).skills) == {"tea"}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (GOOD.replace("name: tea", "name: a--b"), "single inner hyphens"),
        (GOOD.replace("name: tea", "name: other"), "differs from the folder"),
        (GOOD.replace("name: tea", "name: " + "a" * 65), "over 64"),
        (GOOD.replace("name: tea\n", ""), "no name"),
        (GOOD.replace("Brews tea.", "x" * 1025), "over 1,024"),
        (GOOD.replace("Brews tea.", "Use when: thirsty"), "line 3"),
        (GOOD.replace("\ndesc", "\nlicence: MIT\ndesc"), "Did you mean 'license'"),
        (GOOD.replace("\ndesc", "\nmetadata: [a]\ndesc"), "`metadata` must"),
        (GOOD.replace("\ndesc", "\nlicense: [a]\ndesc"), "`license` must be text"),
        (GOOD.replace("\ndesc", "\nuser-invocable: maybe\ndesc"), "true or false"),
        (GOOD.replace("Boil water.", ""), "no instructions"),
        (GOOD + "See [times](references/times.md).", "links to references/times.md"),
        ("Just text", "no front matter"),
    ],
    ids=lambda value: value[-20:],
)
def test_strict_validation_names_each_departure(tmp_path, text, problem):
    assert validate_skill(put(tmp_path / "tea", GOOD + "[a](https://example.org) `[b](c)` [d](SKILL.md)")) == []
    assert problem in " ".join(validate_skill(put(tmp_path / "tea", text)))


def test_the_shipped_skills_are_valid():
    found = scan([Place(SHIPPED)])
    assert {"write-a-skill", "fix-failing-test"} <= set(found.skills) and not found.skipped
    assert {name: problems for name, each in found.skills.items() if (problems := validate_skill(each.path))} == {}
