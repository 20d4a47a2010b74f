import random
import re

import pytest

# Each is sound. The figure in braces is then mistyped, and the total in the named row must fail.
SOUND = {
    "one column": ("Item,Cost\nRent,1200\nFood,{350}\nTotal,1550", 4),
    "round figures": ("Item,Q1,Q2\nA,100,200\nB,{300},100\nTotal,400,300", 4),
    "no label": (",2025,2024\nPrepaid,1296,1483\nOther,{269},292\n,1565,1775", 4),
    "any label": (",2025,2024\nNorth,60125,51076\nSouth,{94391},77649\nWest,4138,4516\nAcme plc,158654,133241", 5),
    "less": (",2025,2024\nLand,1949,2185\nPlant,8755,9582\nLess: depreciation,{3663},3396\nNet,7041,8371", 5),
    "costs unsigned": (
        ",2025,2024\nSales,78894,71889\nCost of sales,31565,36560\nGross profit,47329,35329\nMargin,60.0%,49.1%\n"
        "Research,{12612},11940\nSelling,9817,8233\nOperating income,24900,15156",
        8,
    ),
    "roll-forward": (",2025,2024\nAt 1 January,8217,7527\nAdded,{623},932\nUsed,-,(242)\nAt 31 December,8840,8217", 5),
    "of which": (",2025,2024\nLoans,5318,4127\nof which overdue,127,98\nBonds,{2764},2391\nTotal,8082,6518", 5),
    "total on top": (",2025,2024\nTotal sales,8082,6518\nGoods,5318,4127\nServices,{2764},2391", 2),
    "nested on top": (
        ",2025,2024\nTotal,9999,8331\nEurope,8082,6518\nFrance,5318,4127\nSpain,{2764},2391\nAsia,1917,1813\n"
        "Japan,1254,1176\nKorea,663,637",
        3,
    ),
    "parts under a row": (
        ",2025,2024\nEurope,8082,6518\nFrance,5318,4127\nSpain,2764,2391\nAsia,{1917},1813\nTotal,9999,8331",
        6,
    ),
    "a second breakdown": (
        ",2025,2024\nEurope,2265,2478\nAsia,5943,5922\nTotal sales,8208,8400\nSales of goods,{7381},7461\n"
        "Sales of services,648,751\nOther sales,179,188\nTotal sales,8208,8400",
        8,
    ),
    "across": ("Region,Q1,Q2,Total\nNorth,1317,2423,3740\nSouth,{4441},3737,8178\nWest,912,873,1785", 3),
    "ratios beside": (
        ",Sales,% of total,Average price,Per share,Change,Note\nA,{4799},63,10.50,0.31,8.2,4\n"
        "B,2778,37,22.10,0.52,2.5,5\nTotal,7577,100,14.75,0.40,6.1,7",
        4,
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_structures(name, check):
    text, row = SOUND[name]
    found = check(re.sub("[{}]", "", text))
    assert found.of("pass") and not found.of("fail")
    (fault,) = check(re.sub(r"\{(\d+)\}", lambda match: str(int(match[1]) + 30), text)).of("fail")
    assert fault.startswith(f"fail row {row},")


def test_every_digit_of_the_bank_sheet_counts(bank, check):
    """Those of the units can be lost in rounding."""
    chance, lines = random.Random(1), bank.splitlines()
    digits = [(n, m.start()) for n, line in enumerate(lines[1:], 1) for m in re.finditer(r"\d(?=[\d,])", line)]
    assert len(digits) > 200
    for number, at in digits:
        line = lines[number]
        wrong = line[:at] + chance.choice("0123456789".replace(line[at], "")) + line[at + 1 :]
        (fault,) = check("\n".join([*lines[:number], wrong, *lines[number + 1 :]])).of("fail")
        assert ("Mar. 31" in fault) == ('","' in line[at:] or ',"' in line[at:])


def test_a_wrong_subtotal_is_one_fault_and_is_pinned_down(examples, check):
    (fault,) = check((examples / "mistyped.csv").read_bytes()).of("fail")
    assert fault.startswith('fail row 13, column "Mar. 31, 2024"') and "this is the cell that is wrong" in fault


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"(22,351)"', '"22,351"', "44,702 too low"),
        ('"754,409"', '"745,409"', "9,000 too high"),
        ('"754,409"', "", "754,409 too high"),
        ('"754,409"', '"754,4O9"', "'754,4O9' is not a figure"),
        ('"754,409","540,607"', '"611,111","333,333"', "143,298 too high"),
        ('Trading assets,"754,409","540,607"\n', "", "754,409 too high"),
    ],
)
def test_other_faults(old, new, said, bank, check):
    assert said in check(bank.replace(old, new)).of("fail")[0]


def test_a_plain_total_that_is_wrong_everywhere(check):
    assert len(check("Item,Q1,Q2\nA,1234,2718\nB,5678,3141\nTotal,7000,9999").of("fail")) == 2


def test_a_total_that_leaves_out_a_row(check):
    found = check("Item,Q1,Q2\nA,1234,2718\nB,5678,3141\nC,317,422\nTotal,6912,5859")
    assert found.of("warn") == ['warn row 5: Total adds up only without "C" (row 4).']


def test_an_item_that_happens_to_equal_the_rows_above_it(check):
    text = (
        ",2025,2024\nReserves,1150,1157\nCredits,1239,1131\nDeferred revenue,2389,2588\nOther,117,129\nGross,4895,5005"
    )
    assert check(text) == ["pass row 6: Gross agrees with rows 2 to 5 in 2 columns."]


def test_variances_signed_as_good_or_bad_news(check):
    text = ",2025,2024,$\nSales,83661,93357,(9696)\nCost of sales,61514,67493,5979\nGross profit,22147,25864,({})"
    assert check(text.format(3717)) == ["pass row 4: Gross profit agrees with rows 2 and 3 in 3 columns."]
    assert check(text.format(3917))[-1].startswith('unchecked row 4, column "$"')


def test_doubtful_punctuation_is_not_guessed_at(bank, check):
    found = check(bank.replace("4,090,727", "4.090,727"))
    assert not found.of("fail") and 'row 18, column "Mar. 31, 2024"' in found.of("unchecked")[0]


def test_rounding_grows_with_the_number_of_parts(bank, check):
    statuses = [
        {each.split()[0] for each in check(bank.replace("4,090,727", f"4,090,{727 + off}"))} for off in (1, 5, 6)
    ]
    assert [each - {"pass", "unchecked"} for each in statuses] == [set(), {"warn"}, {"fail"}]


def test_random_rounded_statements_pass_and_their_errors_do_not(check):
    chance = random.Random(2)
    for _ in range(40):
        rows, grand = [], [0.0, 0.0]
        for section in "ABC"[: chance.randint(2, 3)]:
            items = [[chance.uniform(-900, 9000) for _ in grand] for _ in range(chance.randint(2, 7))]
            sums = [sum(column) for column in zip(*items, strict=True)]
            rows += [*(["Item", *item] for item in items), [f"Total {section}", *sums]]
            grand = [one + other for one, other in zip(grand, sums, strict=True)]
        rows.append(["Total", *grand])

        def text(rows=rows):
            return ",2025,2024\n" + "\n".join(f"{label},{one:.0f},{other:.0f}" for label, one, other in rows)

        found = check(text())
        assert not found.of("fail") and not found.of("unchecked"), text()
        chance.choice(rows)[chance.randint(1, 2)] += chance.randint(1, 9) * 10 ** chance.randint(1, 3)
        assert check(text()).of("fail"), text()


def test_what_could_not_be_checked_is_said(check):
    found = check(",2025,2024\nCash,5318,4127\nWorking capital,2075,2374\nTotal debt,24613,25687\nTotal staff,n/a,n/a")
    assert found == found.of("unchecked")
    assert "row 4: Total debt could not be checked" in found[0] and "Total staff" in found[1]


def test_ordinary_data_raises_no_alarm(check):
    chance = random.Random(3)
    for size in [5, 12, 40, 100, 250, 2000] * 4:
        top, step = chance.choice([9, 99, 9999]), chance.choice([1, 5, 100])
        names = chance.choices(["Ann", "Sales", "Cash", "Net"], k=size)
        rows = (f"{name},{chance.randint(0, top) * step},{chance.randint(0, top) * step}" for name in names)
        assert not check("Name,X,Y\n" + "\n".join(rows)).of("fail")


def test_a_long_ledger(check):
    rows = [(number * 37 % 1009, number * 53 % 997) for number in range(5000)]
    text = "Entry,Debit,Credit\n" + "".join(f"Entry {n},{a},{b}\n" for n, (a, b) in enumerate(rows))
    debit, credit = map(sum, zip(*rows, strict=True))
    assert check(f"{text}Total,{debit},{credit}")[0].startswith("pass row 5002")
    assert "400 too high" in check(f"{text}Total,{debit + 400},{credit}").of("fail")[0]


def test_a_search_that_would_take_too_long_says_so(check, bank, monkeypatch):
    monkeypatch.setattr("harness_plugin_finance.sums._STEPS", 1000)
    assert check(bank)[0].startswith("unchecked row 2: Nothing from here on was checked")


SHEET = ",2025,2024\nTotal assets,{},3025\nTotal liabilities,909,1305\n"


@pytest.mark.parametrize(
    "rest",
    [
        "Total equity,1755,1720",
        "Total stockholders’ equity (deficit),1755,1720",
        "Net assets,1755,1720",
        "Redeemable noncontrolling interests,43,37\nTotal shareholders' equity,1712,1683",
        "Total shareholders' equity,1712,1683\nMinority interests,43,37\nTotal equity,1755,1720",
        "TOTAL LIABILITIES & EQUITY,2664,3025",
    ],
)
def test_assets_equal_liabilities_plus_equity(rest, check):
    found = check(SHEET.format(2664) + rest)
    assert not found.of("fail") and any("Total assets agrees with liabilities" in each for each in found)
    assert (
        'row 2, column "2025": Total assets is 2,964, but liabilities'
        in check(SHEET.format(2964) + rest).of("fail")[-1]
    )


def test_a_sheet_that_balances_in_no_column(check):
    assert len(check(SHEET.format(2664) + "Total equity,1211,1377").of("fail")) == 2
    summary = check(SHEET.format(2664) + "Stockholders' equity,1712,1683")
    assert not summary.of("fail") and "other owners" in summary[-1]


@pytest.mark.parametrize(
    "sheet",
    [
        ",2025,2024\nEquity,5318,4127\nBonds,2764,2391\nTotal assets,8082,6518\nTotal liabilities,212,187\n"
        "Net assets,{7870},6331",
        ",2025,2024,Change\nTotal assets,{2664},3025,-11.9\nTotal liabilities,909,1305,-30.3\n"
        "Total equity,1755,1720,2.0",
        ",Restated,Effect of change\nTotal assets,2664,{3025}\nTotal liabilities and equity,2664,3025",
        SHEET.format("{2664}") + "Total equity,1755,1720\nTotal liabilities (% of assets),34.1,43.1",
        ",2025,2024\nTotal assets,{2664},3025\nTotal liabilities,-909,-1305\nTotal equity,-1755,-1720",
        ",2025,2024\nTotal assets,{2664},3025\nTotal liabilities and equity,-2664,-3025",
        ",2025\nTotal assets,{2664}\nTotal liabilities,909\nShares subject to redemption,1013\nTotal equity,742",
    ],
    ids=["a fund", "changes", "restated", "a ratio", "credits negative", "one side negative", "temporary equity"],
)
def test_other_sheets_that_balance(sheet, check):
    found = check(re.sub("[{}]", "", sheet))
    assert not found.of("fail") and "Total assets agrees with liabilities" in found[-1]
    wrong = check(re.sub(r"\{(\d+)\}", lambda match: str(int(match[1]) + 300), sheet))
    assert "but liabilities" in wrong.of("fail")[-1]


def test_a_second_sheet_that_is_far_off_is_not_passed_over(check):
    sound, other = SHEET.format(2664) + "Total equity,1755,1720\n", SHEET.format(5664) + "Total equity,1211,1377"
    assert check(sound + other)[-1].startswith("unchecked row 6: Assets could not be set against liabilities")


def test_faults_at_even_intervals_of_a_ledger(check):
    rows = [(1000 + number * 37 % 1009, 1000 + number * 53 % 997, number % 3 == 0) for number in range(900)]
    text = "Entry,Net,Tax,Total\n" + "".join(f"Entry,{a},{b},{a + b + 400 * is_wrong}\n" for a, b, is_wrong in rows)
    faults = check(text).of("fail")
    assert [each.split(",")[0] for each in faults[:2]] == ["fail row 2", "fail row 5"] and "250 more" in faults[-1]


def test_a_long_chain_of_subtotals_that_are_blank_in_one_column(check):
    chain = "".join(f"Sale,1313,7\nTotal,{1171 + 1313 * count},\n" for count in range(1, 1100))
    found = check(f"Item,Cost,Hours\nSale,1171,2235\n{chain}Sale,1313,7\nTotal,{1171 + 1313 * 1100},9835")
    assert "100 too low" in found.of("fail")[0]
