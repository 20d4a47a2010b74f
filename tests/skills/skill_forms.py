"""Write SKILL.md folders in the forms that people really produce, with the right outcome for each.

Usage: skill_forms.py FOLDER    writes FOLDER/skills/ and FOLDER/expected.json
A generator, because byte-order marks, CRLF and symlinks do not survive every checkout.
"""

import json
import sys
from pathlib import Path

root = Path(sys.argv[1])
skills = root / "skills"
expected: dict[str, dict] = {}


def put(path: str, text: str, encoding: str = "utf-8") -> None:
    (skills / path).parent.mkdir(parents=True, exist_ok=True)
    (skills / path).write_bytes(text.encode(encoding))


def link(path: str, target: str) -> None:
    (skills / path).parent.mkdir(parents=True, exist_ok=True)
    (skills / path).symlink_to(target)


def skill(name: str, description: str, extra: str = "", body: str = "Answer in a short list.\n") -> str:
    return f"---\nname: {name}\ndescription: {description}\n{extra}---\n\n{body}"


def loads(folder: str, form: str, description: str, **more: object) -> None:
    expected[folder] = {
        "form": form,
        "outcome": "loaded",
        "name": Path(folder).name,
        "description": description,
        **more,
    }


def skipped(folder: str, form: str, outcome: str = "reported") -> None:
    expected[folder] = {"form": form, "outcome": outcome}


text = "Suggests water temperature and steep time for a tea."
fields = 'license: MIT\ncompatibility: Works offline\nmetadata:\n  version: "1.0"\nallowed-tools: Read Bash(date:*)\n'
put("tea-timer/SKILL.md", skill("tea-timer", text, fields, "See references/times.md.\n\n---\n\nGive one time.\n"))
put("tea-timer/references/times.md", "Green: 75 C, 2 minutes.\n")
loads("tea-timer", "every spec field; a rule in the body", text, allowed_tools=["Read", "Bash(date:*)"])

text = "Plans a packing list. Use when: a trip is coming up"
put("pack-bag/SKILL.md", skill("pack-bag", text))
loads("pack-bag", "unquoted colon", text)

text = "Sorts post for flat #4 and its neighbours."
put("sort-post/SKILL.md", skill("sort-post", text))
loads("sort-post", "' #' in an unquoted description, which plain YAML cuts off", text)

text = "Converts oven settings between scales."
put("oven-dial/SKILL.md", skill("oven-dial", text).replace("\n", "\r\n"), "utf-8-sig")
loads("oven-dial", "byte-order mark and CRLF", text)

text = "Lists which bins go out tonight."
put("bin-night/SKILL.md", skill("Bin Night Helper", text))
loads("bin-night", "a name with capitals and spaces that differs from the folder", text, name="Bin Night Helper")

fields = "tags: [kitchen, maths]\nmetadata:\n  version: 1.10\n  shelf: {row: 2}\n"
fields += "allowed-tools:\n  - Read\n  - Bash(bc -l:*)\n"
put(
    "scale-recipe/SKILL.md", skill("scale-recipe", ">\n  Scales a recipe.\n  Use when the guest count changes.", fields)
)
loads(
    "scale-recipe",
    "folded text, unknown keys, a tool list",
    "Scales a recipe. Use when the guest count changes.",
    allowed_tools=["Read", "Bash(bc -l:*)"],
)

text = "Books a rehearsal room."
fields = "disable-model-invocation: true\nargument-hint: [day] [hour]\nallowed-tools: Read, Bash(cal -3:*)\n"
put("book-room/SKILL.md", skill("book-room", text, fields, "Draft a booking note for $ARGUMENTS.\n"))
loads(
    "book-room",
    "user-only; a hint that breaks YAML; commas between tools",
    text,
    shown_to_model=False,
    allowed_tools=["Read", "Bash(cal -3:*)"],
)

text = "把菜谱整理成购物清单 <按货架> & 标出数量。"
put("shopping-zh/SKILL.md", skill("shopping-zh", text, "user-invocable: false\n", "先列蔬菜，再列调料。\n"))
loads("shopping-zh", "model-only; Chinese; markup characters", text)

text = " ".join(f"Covers sowing for garden bed {bed}." for bed in range(1, 36))
put("seed-calendar/SKILL.md", skill("seed-calendar", text))
loads("seed-calendar", "a description over 1,024 characters", text)

text = "Picks a knot for a job."
put("knot-picker/skill.md", skill("knot-picker", text))
loads("knot-picker", "file name in another case", text)

text = "Splits a shared bill evenly."
put("split-bill/SKILL.md", f"---\ndescription: {text}\n---\n\nRound to the nearest cent.\n")
loads("split-bill", "no name: the folder's is used", text)

text = "Walks through patching an inner tube."
put("outdoors/bike-repair/SKILL.md", skill("bike-repair", text))
loads("outdoors/bike-repair", "inside a category folder", text)
put("outdoors/bike-repair/brakes/SKILL.md", skill("brakes", "Fixes a rubbing brake."))
loads("outdoors/bike-repair/brakes", "inside another skill", "Fixes a rubbing brake.")
put("outdoors/bike-repair/assets/blank/SKILL.md", skill("blank", "A template to fill in."))
skipped("outdoors/bike-repair/assets/blank", "among another skill's assets", "ignored")
put("outdoors/bike-repair/node_modules/spoke/SKILL.md", skill("spoke", "Ships with a dependency."))
skipped("outdoors/bike-repair/node_modules/spoke", "under node_modules", "ignored")

put(".curated/fold-map/SKILL.md", skill("fold-map", "Folds a paper map."))
loads(".curated/fold-map", "under a dot folder", "Folds a paper map.")

put("../elsewhere/bird-song/SKILL.md", skill("bird-song", "Names a bird from its song."))
link("bird-song", "../elsewhere/bird-song")
loads("bird-song", "the folder is a symlink", "Names a bird from its song.")
put("../elsewhere/tides.md", skill("tide-table", "Reads a tide table."))
link("tide-table/SKILL.md", "../../elsewhere/tides.md")
loads("tide-table", "SKILL.md is a symlink", "Reads a tide table.")
link("moved-away/SKILL.md", "../../elsewhere/gone/SKILL.md")
skipped("moved-away", "a dangling symlink")

put("old-tea-timer/SKILL.md", skill("tea-timer", "An earlier copy of the tea helper."))
loads(
    "old-tea-timer",
    "a duplicate name: the folder that matches the name keeps it",
    "An earlier copy of the tea helper.",
    name="old-tea-timer:tea-timer",
)
put("plain-notes/SKILL.md", "# Houseplant notes\n\n---\n\nWater the fern on Sundays.\n")
skipped("plain-notes", "no front matter")
put("blank-summary/SKILL.md", "---\nname: blank-summary\ndescription:\n---\n\nCount the stairs.\n")
skipped("blank-summary", "an empty description")
put("half-copied/SKILL.md", "---\nname: half-copied\ndescription: Tunes a ukul")
skipped("half-copied", "cut off mid-write")

(root / "expected.json").write_text(json.dumps(expected, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
