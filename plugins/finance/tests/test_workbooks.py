import io
import zipfile
from datetime import datetime

import openpyxl
import pytest
from harness_plugin_finance import read_table
from harness_plugin_finance.figures import parse

from harness_host import ToolError


def saved(book):
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def rewritten(content, change):
    """The workbook, with the XML of its first sheet changed."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith("sheet1.xml") else old.read(name))
    return result.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.fixture
def book(bank_rows):
    rows = [[None, label, *(int(parse(cell)) if cell else None for cell in cells)] for label, *cells in bank_rows[1:]]
    book = workbook([["A bank"], [], [None, "USD millions", datetime(2024, 3, 31), datetime(2023, 12, 31)], *rows])
    book.active.title = "Balance sheet"
    book.active.merge_cells("A1:D1")
    book.create_sheet("Cover", 0)["A1"] = "Quarterly report"
    return book


def test_a_workbook_with_a_cover_titles_and_dates(book, check):
    assert len(check(saved(book), "a.xlsx").of("pass")) == 4
    book["Balance sheet"]["D24"] = 44912
    (fault,) = check(saved(book), "a.xlsx").of("fail")
    assert fault.startswith('fail sheet Balance sheet, row 29, column "2023-12-31": Total liabilities')


def test_choosing_a_sheet(book, tmp_path):
    book.save(file := tmp_path / "a.xlsx")
    assert read_table(str(file), sheet="balance sheet").data["tables"][0]["rows"][1][1:] == [22750, 29066]
    with pytest.raises(ToolError, match=r"no sheet 'Notes'\. Choose from: Cover, Balance sheet"):
        read_table(str(file), sheet="Notes")


def test_formats_give_the_precision_and_mark_percentages(check):
    book = workbook([["Item", "Cost", "Share"], ["A", 1.1, 0.2], ["B", 2.2, 0.5], ["Total", 3.4, 0.9]])
    for cost, share in book.active["B2:C4"]:
        cost.number_format, share.number_format = '#,##0.00 "€"', "0.0%"
    assert check(saved(book), "a.xlsx")[0].endswith("Total is 3.40, but rows 2 and 3 make 3.30: it is 0.10 too high.")
    book.active["B4"] = 1.1 + 2.2
    assert not check(saved(book), "a.xlsx").of("fail")


def test_large_unrounded_amounts_add_up_to_the_digits_that_excel_keeps(check):
    amounts = [1e10 / 3, 2e10 / 7, 1e10 / 7, 1e6 / 7]
    for off, status in ((0, "pass"), (0.01, "fail")):
        rows = [["Item", "Cost"], *(["Loan", each] for each in amounts), ["Total", sum(amounts) + off]]
        assert check(saved(workbook(rows)), "a.xlsx")[0].startswith(status)


def test_a_formula_has_the_value_that_excel_stored(check):
    content = saved(workbook([["Item", "Cost"], ["A", 123], ["B", 456], ["C", 300], ["Total", "=SUM(B2:B3)"]]))
    assert "it has no amount" in check(content, "a.xlsx")[0]
    calculated = rewritten(content, lambda xml: xml.replace(b"<v />", b"<v>579</v>").replace(b"<v></v>", b"<v>579</v>"))
    assert "300 too low" in check(calculated, "a.xlsx")[0]


def test_an_error_value_in_a_sum(check):
    book = workbook([["Item", 2025, 2024], ["A", 1234, 4567], ["B", 7891, "#REF!"], ["Total", 9125, 4567]])
    (fault,) = check(saved(book), "a.xlsx").of("fail")
    assert fault.startswith("""fail row 3, column "2024": '#REF!' is not a figure""")


def test_labels_indented_by_a_column(check):
    rows = [["Item", None, 2025], ["Costs"], [None, "Rent", 1234], [None, "Food", 567], ["Total costs", None, 1901]]
    assert "Total costs is 1,901, but rows 3 and 4 make 1,801" in check(saved(workbook(rows)), "a.xlsx")[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda xml: xml + b" " * 20_000_000, "max_text_bytes"),
        (lambda xml: b'<!DOCTYPE a [<!ENTITY b "c"><!ENTITY d "&b;&b;">]>' + xml, "not a sound xlsx"),
        (lambda xml: xml.replace(b'r="B2"', b'r="XFD2"').replace(b'r="B3"', b'r="XFD3"'), "max_cells"),
    ],
    ids=["zip bomb", "entities", "far cells"],
)
def test_hostile_workbooks(change, cause, check):
    (said, *_) = check(rewritten(saved(workbook([["a", 1]] * 9)), change), "a.xlsx")
    assert said.startswith("unchecked") and cause in said
