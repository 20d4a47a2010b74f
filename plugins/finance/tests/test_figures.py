from decimal import Decimal

import pytest
from harness_plugin_finance.figures import decimal_mark, parse, tidy
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        *[(each, "1234.50") for each in ("1,234.50", "$  1,234.50", "US$1234.50", "1'234.50", "CHF 1’234.50")],
        *[(each, "1234.50") for each in ("１，２３４．５０", "￥1,234.50", "1,234.50元", "+1,234.50", "1\xa0234.50")],
        *[(each, "-1234") for each in ("(1,234)", "$(1,234)", "($1,234)", "$ (1,234 )", "(1,234", "-$1,234")],
        *[(each, "-1234") for each in ("−1,234", "– 1,234", "1,234-", "（1,234）", "△1,234", "(1,234)(a)", "1,234 CR")],
        *[
            (each, "1234")
            for each in ("1,234¹", "1,234⁽²⁾", "1,234 (1)", "1,234*", "1,234[3]", "1,234(a)(b)", "1,234†")
        ],
        *[(each, "0") for each in ("-", "–", "—", "$ —", "$-", "--", "__", "nil", "——")],
        ("(1)", "-1"),
        ("$ (12)", "-12"),
        ("–(2)", "0"),
        (".5", "0.5"),
        ("12,34,567", "1234567"),
        ("1.5E+06", "1.5E+6"),
    ],
)
def test_figures_as_printed(printed, value):
    assert str(parse(tidy(printed))) == value


@pytest.mark.parametrize(
    "text", ["12%", "(3.5)%", "3-5", "2019/20", "1,2,3", "31.12.2024", "Q1", "n/a", "1,2O4", "12,5"]
)
def test_what_is_no_amount_stays_text(text):
    assert parse(text) == text


@pytest.mark.parametrize(
    ("cells", "mark"),
    [(["1.234,5", "7"], ","), (["1.234.567"], ","), (["12,5 €"], ","), (["1,234.5"], "."), (["1,234", "1.234"], None)],
)
def test_the_figures_settle_the_decimal_mark(cells, mark):
    assert decimal_mark(cells) == mark


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(-(10**15), 10**15), st.integers(0, 4), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_amount_reads_back_with_its_precision(number, places, marks):
    amount = Decimal(number).scaleb(-places)
    digits = f"{abs(amount):,f}".translate(str.maketrans(",.", marks))
    assert str(parse(f"({digits})" if number < 0 else digits, marks[1])) == str(amount)
