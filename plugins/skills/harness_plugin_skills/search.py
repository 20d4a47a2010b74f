"""Ranks skills for a query: BM25 with English stems, by SQLite's full-text index."""

import re
import sqlite3
import unicodedata
from collections.abc import Sequence
from contextlib import closing

from harness_host.skills import Skill

_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")  # kana, Chinese characters and Hangul
_FILLER = "a an and are can do for from help how i in into is it me my of on or please skill that the this to use with"
_NAME_WEIGHT, _CHARACTER_WEIGHT = 3.0, 0.3


def search(skills: Sequence[Skill], query: str, most: int = 10) -> list[Skill]:
    words = re.findall(r"[^\W_]+", f"{_words(query[:1000])} {_characters(query[:1000])}")
    if not (terms := set(words) - set(_FILLER.split()) or set(words)):
        return []
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE skills USING fts5(name, description, characters, tokenize=porter)")
        index.executemany(
            "INSERT INTO skills VALUES (?, ?, ?)",
            ((_words(s.name), _words(s.description), _characters(s.name + s.description)) for s in skills),
        )
        rows = index.execute(
            "SELECT rowid FROM skills WHERE skills MATCH ? ORDER BY bm25(skills, ?, 1, ?), rowid LIMIT ?",
            (" OR ".join(f'"{term}"' for term in sorted(terms)), _NAME_WEIGHT, _CHARACTER_WEIGHT, most),
        )
        return [skills[row - 1] for (row,) in rows]


def _words(text: str) -> str:
    """In a script without spaces, each pair of characters stands for a word."""

    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(run[0][start : start + 2] for start in range(len(run[0]) - 1))} "

    return _UNSPACED.sub(pairs, unicodedata.normalize("NFKC", text).casefold()).encode(errors="replace").decode()


def _characters(text: str) -> str:
    """Single characters count a little too: many are words, and related words share them."""
    return " ".join("".join(_UNSPACED.findall(text)))
