"""Most places for skills never exist, and one look at a missing folder stands for all the places below it."""

import asyncio
import random
import shutil
import sys

import pytest

from harness_host.skills import Catalog, Place, scan

PLACES = ["a/b/skills", "a/b/more", "a/other", "c"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, events arrive a little later")
@pytest.mark.parametrize("seed", range(3))
def test_a_step_sees_places_come_and_go_along_with_the_folders_above_them(tmp_path, seed):
    choose, places = random.Random(seed), [Place(tmp_path / name) for name in PLACES]

    async def main():
        with Catalog(places) as catalog:
            for number in range(30):
                match choose.choice(["folder", "skill", "removal"]):
                    case "folder":
                        (tmp_path / choose.choice(["a", "a/b", *PLACES])).mkdir(parents=True, exist_ok=True)
                    case "skill":
                        (folder := tmp_path / choose.choice(PLACES) / f"s{number}").mkdir(parents=True)
                        (folder / "SKILL.md").write_text(f"---\nname: s{number}\ndescription: One.\n---\nBody\n")
                    case "removal":
                        shutil.rmtree(tmp_path / choose.choice(["a", "a/b", *PLACES]), ignore_errors=True)
                assert (await catalog.acurrent()).skills.keys() == scan(places).skills.keys()

    asyncio.run(main())
