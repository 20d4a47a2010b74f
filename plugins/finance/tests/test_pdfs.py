import io
from pathlib import Path

import pytest
from harness_plugin_finance import Settings, read_table
from harness_plugin_finance.tools import ReadTable
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfgen.canvas import Canvas

from harness_host import ToolError

SCAN = object()


def pdf(*pages, font="Helvetica", turned=False, **options):
    """Each page is a list of rows: a label, and figures that are set flush right."""
    content = io.BytesIO()
    canvas = Canvas(content, pagesize=(800, 800), **options)
    for number, rows in enumerate(pages, 1):
        canvas.setFont(font, 9)
        if turned:
            canvas.translate(800, 0)
            canvas.rotate(90)
        if rows is SCAN:
            canvas.drawImage(ImageReader(Image.new("L", (80, 80), 200)), 0, 0, 800, 800)
        for index, (label, *cells) in enumerate([] if rows is SCAN else rows):
            canvas.drawString(40, 760 - 13 * index, label)
            for column, cell in enumerate(reversed(cells)):
                canvas.drawRightString(740 - 75 * column, 760 - 13 * index, cell)
        canvas.drawCentredString(400, 30, str(number))
        canvas.showPage()
    canvas.save()
    return content.getvalue()


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "report.pdf").write_bytes(content)
        return str(tmp_path / "report.pdf")

    return write


def figures(result):
    return [row for table in result.data["tables"] for row in table["rows"] if row[1] is not None]


def test_a_pdf_that_a_browser_printed(examples):
    result = read_table(str(Path(__file__).with_name("files") / "bank_chromium.pdf"))
    assert figures(result) == figures(read_table(str(examples / "bank_balance_sheet.csv")))
    assert result.data["tables"][0]["columns"][1:] == ["Mar. 31, 2024", "Dec. 31, 2023"]


@pytest.mark.parametrize("turned", [False, True])
def test_dot_leaders_and_turned_pages(turned, bank_rows, examples, file):
    rows = [[f"{label} . . . . . ." if cells[0] else label, *cells] for label, *cells in bank_rows]
    assert figures(read_table(file(pdf(rows, turned=turned)))) == figures(
        read_table(str(examples / "bank_balance_sheet.csv"))
    )


@pytest.mark.parametrize("repeats_headings", [False, True])
def test_a_sum_that_runs_over_a_page_break(repeats_headings, bank_rows, check):
    bank_rows[3][1] = "539,866"
    (fault,) = check(pdf(bank_rows[:9], bank_rows[:repeats_headings] + bank_rows[9:]), "a.pdf").of("fail")
    assert fault.startswith(f'fail page 2, line {9 + repeats_headings}, column "Mar. 31, 2024": Total assets')
    assert "500 too low" in fault


def test_a_long_report_with_running_heads_and_a_column_that_is_empty_on_one_page(check):
    head, prose = ["Annual report", "", "of the year 2025"], [["It was a year like most of the others."]]
    first = [["", "2025", "2024", "2023"], ["Loans", "5,318", "4,127", "3,904"], ["Bonds", "2,764", "2,391", "1,877"]]
    second = [["Land", "1,947", "", "1,204"], ["Plant", "863", "", "917"], ["Cash", "419", "", "338"]]
    third = [["Total", "11,311", "6,518", "8,640"]]
    found = check(pdf(*([head, *page] for page in [prose] * 120 + [first, second, third])), "a.pdf")
    (fault,) = found.of("fail")
    assert fault.startswith("fail page 123, line 2") and "page 121, line 3 to page 122, line 4 make 8,240" in fault


@pytest.mark.parametrize("figures_at", [0, 0.5, 1])
def test_a_label_wrapped_around_its_figures(figures_at, check):
    canvas = Canvas(content := io.BytesIO())
    rows = [("", "2025", "2024"), ("Total assets", "9,530", "8,373"), ("Total liabilities and", "9,530", "8,373")]
    for at, (label, *cells) in enumerate(rows):
        canvas.drawString(40, 700 - 20 * at, label)
        for column, cell in enumerate(cells):
            canvas.drawRightString(400 + 80 * column, 700 - 20 * at - 16 * figures_at * (at == 2), cell)
    canvas.drawString(40, 644, "Equity")
    canvas.save()
    assert "Total assets agrees with liabilities and equity" in check(content.getvalue(), "a.pdf")[-1]


def test_pages_of_one_form_are_not_taken_for_running_heads(check):
    pages = [
        [["Item", "Cost"], ["Rent", "1,217"], ["Food", "353"], ["Total", f"1,{570 + 100 * (n == 4)}"]] for n in range(6)
    ]
    (fault,) = check(pdf(*pages), "a.pdf").of("fail")
    assert fault.startswith("fail page 5, line 4")


def test_two_tables_on_a_page(check):
    one = [
        ["", "2025", "2024"],
        ["Goods", "1 452,4", "1 146,2"],
        ["Services", "44,1", "–"],
        ["Total", "1 496,5", "1 146,2"],
    ]
    other = [
        ["Region", "North", "South", "West"],
        ["A", "17", "23", "61"],
        ["B", "41", "37", "13"],
        ["Total", "58", "90", "74"],
    ]
    found = check(pdf([*one, ["Sales rose by 31 per cent in 2025. " * 5], *other]), "a.pdf")
    assert "in 2 columns" in found[0]
    assert found.of("fail") == [
        'fail page 1, line 9, column "South": Total is 90, but page 1, lines 7 and 8 make 60: it is 30 too high.'
    ]


def test_a_chinese_pdf(check):
    registerFont(UnicodeCIDFont("STSong-Light"))
    rows = [
        ["项目", "附注", "期末余额", "期初余额"],
        ["应收账款", "七、2", "2,764.28", "2,391.07"],
        ["减：坏账准备", "", "137.45", "118.92"],
    ]
    rows += [["存货", "七、4", "1,947.09", "1,802.41"], ["合计", "", "4,573.92", "4,974.56"]]
    (fault,) = check(pdf(rows, font="STSong-Light"), "a.pdf").of("fail")
    assert 'column "期初余额": 合计 is 4,974.56' in fault and "900.00 too high" in fault


def test_pages_are_chosen_and_a_scanned_one_is_named(bank_rows, file):
    path = file(pdf([["Dear shareholder, it was a year like most of the others."]], SCAN, bank_rows))
    assert read_table(path).data["notes"] == ["Not read, for lack of text (a scan?): page 2."]
    assert read_table(path, pages=3).data["tables"][0]["places"][0] == "page 3, line 2"
    for pages, cause in {
        "2": "probably a scan. Run OCR",
        "1": "has no table",
        "3-9": "only 3 pages",
        "x": "as in",
    }.items():
        with pytest.raises(ToolError, match=cause):
            read_table(path, pages=pages)


def test_a_scan_is_unchecked(check):
    found = check(pdf(SCAN, SCAN), "a.pdf")
    assert found == found.of("unchecked") and "probably a scan" in found[0]


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        (lambda: pdf([["a", "1"]], encrypt="secret"), {}, "without a password"),
        (lambda: pdf([["a", "1"]])[:300], {}, "cannot be opened as a PDF"),
        (lambda: pdf(*[[["a", "1"]]] * 3), {"max_pages": 2}, "3 pages are over the limit of 2.*max_pages"),
        (lambda: pdf([["a", "1"]]), {"max_bytes": 100}, "max_bytes"),
    ],
)
def test_refusals(content, settings, cause, file):
    with pytest.raises(ToolError, match=cause):
        ReadTable(Settings(**settings))(file(content()))


def test_a_reader_that_never_answers_is_stopped(file, tmp_path, monkeypatch):
    (tmp_path / "pdf_words.py").write_text("import threading; threading.Event().wait()")
    monkeypatch.setattr("harness_plugin_finance.formats.pdf.__file__", str(tmp_path / "pdf.py"))
    with pytest.raises(ToolError, match="pdf_seconds"):
        ReadTable(Settings(pdf_seconds=0.01))(file(b"%PDF-1.4"))
