import csv
import io

import pytest
from harness_plugin_finance import Settings, read_table
from harness_plugin_finance.tools import ReadTable

from harness_host import ToolError


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def german(rows):
    swap = str.maketrans(",.", ".,")
    body = [[label, *(cell.translate(swap).replace("$", "€") for cell in cells)] for label, *cells in rows[1:]]
    return written([rows[0], *body], delimiter=";")


def markdown(rows):
    lines = [" | ".join(f"**{cell}**" if row[0].startswith("Total") else cell for cell in row) for row in rows]
    return "\n".join(
        ["# Report", "", "Some prose.", "", *(f"| {x} |" for x in [lines[0], ":-- | --: | --:", *lines[1:]])]
    )


FORMS = {
    "bom.csv": lambda rows: written(rows).encode("utf-8-sig"),
    "old-mac.csv": lambda rows: written(rows, lineterminator="\r").encode(),
    "unicode-text.txt": lambda rows: written(rows, delimiter="\t").encode("utf-16"),
    "tabs.TSV": lambda rows: "\n".join(map("\t".join, rows)).encode(),
    "german-excel.csv": lambda rows: german(rows).encode("cp1252"),
    "sep.csv": lambda rows: ("sep=;\r\n" + written(rows, delimiter=";")).encode(),
    "empty-sep.csv": lambda rows: ("sep=\r\n" + written(rows)).encode(),
    "titles.csv": lambda rows: written([["A bank"], ["Exported", "2024-05-01"], ["Rows", "26"], [], *rows]).encode(),
    "units.csv": lambda rows: written([rows[0], ["", "-", "-"], *rows[1:]]).encode(),
    "margins.csv": lambda rows: written([["", *row, ""] for row in [*rows, ["", "", ""]]]).encode(),
    "labels-last.csv": lambda rows: written([[*row[1:], row[0]] for row in rows]).encode(),
    "spaces.csv": lambda rows: "\n".join(", ".join(f'"{cell}"' for cell in row) for row in rows).encode(),
    "fenced.csv": lambda rows: f"```csv\n{written(rows)}```\n".encode(),
    "signs-apart.csv": lambda rows: written(
        [[rows[0][0], rows[0][1], "", "", rows[0][2]]]
        + [[a, "$" * ("$" in b), b.strip("$ )"), ")" * (")" in b), c] for a, b, c in rows[1:]]
    ).encode(),
    "report.md": lambda rows: markdown(rows).encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_reads_as_the_clean_file_does(name, bank_rows, examples, tmp_path, check):
    (tmp_path / name).write_bytes(FORMS[name](bank_rows))
    (table,), (clean,) = (
        read_table(str(p)).data["tables"] for p in (tmp_path / name, examples / "bank_balance_sheet.csv")
    )
    assert (table["columns"], table["rows"]) == (clean["columns"], clean["rows"])
    assert table["rows"][10] == ["Allowance for loan losses", -22351, -22420]

    bank_rows[6][2] = "540,907"
    (fault,) = check(FORMS[name](bank_rows), name.replace(".txt", ".tsv")).of("fail")
    assert 'column "Dec. 31, 2023": Total assets is 3,875,393' in fault
    assert "300 too low" in fault


def test_decimal_commas(check):
    text = "Posten;2024;2023\nUmsätze;1.452,40 €;1.146,20 €\nSonstige;44,10 €;–\nSumme;{} €;1.146,20 €\n"
    assert check(text.format("1.496,50").encode("cp1252"))[0].endswith("agrees with rows 2 and 3 in 2 columns.")
    assert "0.10 too high" in check(text.format("1.496,60")).of("fail")[0]


def test_an_ambiguous_point_is_never_read_in_silence(tmp_path):
    (file := tmp_path / "a.tsv").write_text("Item\tAmount\nA\t1.250\nB\t2.500\n")
    result = read_table(str(file))
    assert result.data["tables"][0]["rows"][0] == ["A", 1.25]
    assert "1.250" in result.data["notes"][0] and "decimal_mark" in result.text
    told = ReadTable(Settings(decimal_mark=","))(str(file)).data
    assert (told["tables"][0]["rows"][0], told["notes"]) == (["A", 1250], [])


@pytest.mark.parametrize("mark", ".,")
def test_a_leading_zero_settles_the_decimal_mark(mark, check):
    assert check(f"Item;Tonnes\nA;0{mark}125\nB;0{mark}259\nC;1\nTotal;1{mark}384")[0].startswith("pass")


def test_years_are_headings_but_an_amount_like_a_year_is_not(tmp_path):
    (file := tmp_path / "a.csv").write_text(",Year ended May 31,\nItem,2025,2024\nRent,2000,1999\nFood,7,8\n")
    (table,) = read_table(str(file)).data["tables"]
    assert table["columns"] == ["Item", "Year ended May 31 2025", "2024"]
    assert table["rows"] == [["Rent", 2000, 1999], ["Food", 7, 8]]


def test_years_as_labels(check):
    assert "10 too high" in check("Due,Amount\n2025,4143\n2026,7111\n2027,3686\nTotal,14950\n").of("fail")[0]


def test_tables_one_under_another(check):
    found = check(
        "Sales,2025,2024\nA,123,456\nB,789,321\nTotal,912,777\n\nStaff,North,South\nC,17,23\nD,41,37\nTotal,58,90"
    )
    assert found.of("fail") == ['fail row 9, column "South": Total is 90, but rows 7 and 8 make 60: it is 30 too high.']


def test_a_quoted_note_of_several_lines(check):
    assert check('Item,Cost,Note\nA,120,"one, two, three,\nfour\n"\nB,35,\nTotal,155,')[0].startswith("pass row 4")


def test_markdown_gives_lines_and_ignores_code(check):
    table = "| Item | Cost |\n|---|---|\n| [A](a.md)<sup>1</sup> | `120` |\n| B | \\$35<sup>2</sup> |\n"
    table += "| *Total* | **165** |\n"
    assert check(f"Intro\n\n{table}", "a.md")[0].startswith('fail line 7, column "Cost": Total is 165')
    assert not check(f"```text\n{table}```\n", "a.md").of("fail")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "it is empty"),
        ("a.csv", b"Item,2024\n", "has no table"),
        ("a.md", b"Only prose.\n", "has no table"),
        ("a.csv", bytes(range(256)) * 20, "not text in an encoding"),
        ("a.csv", b"Item,Cost\nA,900\nB,1,234\n", 'row 3 has more cells .* "1,234" in quotes'),
        ("a.csv", b'Item,Cost\n"A,9\nB,1\nC,2\nTotal,12\n', "row 2 is never closed"),
        ("a.csv", b'Item,Cost\n"A,9\nB,1\nTotal,12', "row 2 is never closed"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(99), "old .xls workbook"),
        ("a.png", b"\x89PNG\r\n", "an image"),
        ("a.pdf", b"<html>Not found</html>", "not that of a .pdf file"),
        ("a.xlsx", b"PK\x03\x04 cut off", "not a sound xlsx"),
        ("a.csv", b"1,2\n" * 60_000, r"100,000 cells \(max_cells\)"),
        ("a.csv", b"a,b\n" * 2000 + b"," * 2000 + b"1", "max_cells"),
        ("a.md", b"|a|b|\n|-|-|\n" + b"|1|2|\n" * 60_000, "max_cells"),
        ("a.csv", b"1," * 300, "max_columns"),
        ("a.csv", b"1" * 10_000_001, "max_text_bytes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_refusals_name_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ToolError, match=cause):
        read_table(str(tmp_path / name))


def test_an_unknown_encoding_is_a_fault_of_the_settings():
    with pytest.raises(ValueError, match="latin-99"):
        Settings(encoding="latin-99")


def test_utf_8_is_believed_however_odd_its_words(tmp_path):
    label = "嚼羔逞窜" * 9
    (file := tmp_path / "a.csv").write_text(f"Item,Cost\n{label},12.5\n" + "Rent,7.5\n" * 15, "utf-8")
    assert read_table(str(file)).data["tables"][0]["rows"][0] == [label, 12.5]


@pytest.mark.parametrize("encoding", ["windows-1251", "utf-8-sig"])
def test_a_named_encoding_is_used(tmp_path, encoding):
    (file := tmp_path / "a.csv").write_bytes("Статья,2024\nКасса,12\n".encode(encoding))
    assert ReadTable(Settings(encoding=encoding))(str(file)).data["tables"][0]["rows"] == [["Касса", 12]]
