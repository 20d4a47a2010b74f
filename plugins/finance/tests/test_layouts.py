"""Layouts of published reports, with made-up figures: none raises an alarm, and a wrong digit in one does."""

import json
import random
import re
from decimal import Decimal

import pytest
from harness_plugin_finance import read_table
from harness_plugin_finance.table import Table

# The figure in braces is mistyped.
CHECKED = {
    "tax under a loss": """,2025,2024,2023
Loss from operations,(131532),(68443),(52319)
Other income,21207,18654,7381
Loss before income taxes,(110325),(49789),(44938)
Provision for income taxes,{16412},—,—
Net loss,(126737),(49789),(44938)""",
    "less and add": """,2025,2024,2023
Total net revenue,2614308,1803417,1312655
Less: partner revenue,—,—,61209
Less: card costs,1107441,{811826},602318
Less: freight costs,133519,—,—
Add: deferred revenue,9614,—,—
Adjusted revenue,1382962,991591,649128""",
    "share columns": """,Capital,Earnings,Treasury shares,Treasury amount,Total
Net income,0,1742,0,0,1742
Compensation,513,0,0,0,513
Buyback,29,(417),(9),(733),(1121)
Reissue,37,{2291},6,104,2432""",
    "a subtotal in one column": """,Total,Capital,Earnings,Other
Balance at 1 January,9150,3200,7410,(1460)
Net income,2317,,2317,
Other comprehensive income:,,,,
Translation,(214),,,(214)
Pensions,(371),,,(371)
Total other comprehensive income,(585),,,
Dividends,(1106),,(1106),
Compensation,183,183,,
Balance at 31 December,9959,3383,8621,({2045})""",
    "of which, over several rows": """项目,期初余额,本期增加
一、工资,713402.18,2104877.35
三、保险费,12618.07,181942.60
其中：医疗,11904.52,{170315}.28
工伤,713.55,11627.32
四、公积金,1204.00,150118.71
合计,727224.25,2436938.66""",
    "share rows among amounts": """,2025,2024
Opening balance,4817,4122
Opening balance (in shares),38358,37112
Issued,{1263},941
Issued (in shares),179,1490
Bought back,(377),(246)
Closing balance,5703,4817""",
    "a rate in a label": "Item,Amount\nBolts,217.50\nNuts,312.50\nSubtotal,530.00\nVAT 20%,106.00\nTotal,{636}.00",
}
NOT_SUMS = {
    "one percent sign": ",2025,2024\nBread,41.2 %,39.7 %\nCakes,27.3,29.1\nPies,15.6,14.2\nSubtotal,84.1,83.0",
    "one percent sign, one column": "Item,2025\nBread,40.0 %\nCakes,27.3\nPies,15.6\nSubtotal,82.9",
    "per share": """,2025,2024
Basic earnings per share,(0.11),1.42
Diluted earnings per share,(0.11),1.42
Dividends per share,0.15,0.61
Basic shares outstanding,76472913,65576344
Diluted shares outstanding,76472913,65576344""",
    "par value": """,2025,2024
Par value (in dollars per share),0.001,0.001
Shares authorized,70000,70000
Shares issued,36429,36589
Shares outstanding,36429,36589""",
    "a breakdown holds the rest": """,2025,2024,2023
Balance at start,5413,9573,12009
Additions,245,963,1219
Lapses,(152),(5123),(3655)
Balance at end,6531,5413,9573
Acquisitions,,,
Additions,1025,,""",
    "changes without a percent sign": """,2025,2024,2025 vs 2024
Goods,5318,4127,29
Services,2764,2391,16
Other,417,3,NM
Total,8499,6521,30""",
    "a period is given in part": """,2025,2024,2023
Obligation at start,84776,96740,
Service cost,1133,1282,1068
Gain,(23677),(13246),
Obligation at end,62232,84776,96740""",
    "rows that give only their total": """,Cost,Gains,Total
Cash,,,10942
Bonds,7612,93,7705
Notes,4381,57,4438
Bills,2917,31,2948
Total,14910,181,26033""",
    "no headings, and a first amount like a year": "Rent,2000\nFood,350\nBus,75\nTotal,2425",
    "no total under a column of codes": "Item,Size,Cost\nA,S,12\nB,10,30\nC,2l,7\nTotal,,49",
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_layout_is_checked(name, check):
    found = check(re.sub("[{}]", "", CHECKED[name]))
    assert found.of("pass") and not found.of("fail") and not found.of("warn")
    assert check(re.sub(r"\{(\d+)\}", lambda match: str(int(match[1]) + 300), CHECKED[name])).of("fail")


@pytest.mark.parametrize("name", NOT_SUMS)
def test_no_alarm_without_evidence(name, check):
    assert not check(NOT_SUMS[name]).of("fail")


def test_years_repeated_over_a_section_are_not_amounts(check):
    text = "Sales,2025\nA,5318\nB,2764\nTotal,8082\n\nCosts,2025\nC,1777\nD,1678\nTotal,2912"
    assert "rows 7 and 8 make 3,455" in check(text).of("fail")[0]
    assert check("Item,2025\nRent,1200\nFood,2025\nTotal,3225")[0].startswith("pass")


def test_a_doubted_total_is_unchecked_with_the_reason(check):
    (said,) = check(NOT_SUMS["a breakdown holds the rest"]).of("unchecked")
    assert 'row 5, column "2025"' in said and "a figure elsewhere in the table" in said


@pytest.mark.parametrize("word", ["n/a", "NaN", "null", "TBD", "#N/A"])
@pytest.mark.parametrize(
    "table",
    [",2025,2024\nA,1234,2718\nB,{},3141\nC,317,422\nTotal,{},6281", "Item,Cost\nA,1234\nB,{}\nC,317\nTotal,{}"],
)
def test_an_unreadable_cell_fails_a_sum_that_needs_it(word, table, check):
    assert check(table.format(word, 7229)).of("fail")
    assert not check(table.format(word, 1551)).of("fail")


def test_amounts_survive_read_table(tmp_path):
    chance = random.Random(4)
    amounts = [Decimal(chance.randrange(10**digits)).scaleb(-2) for digits in range(3, 22) for _ in range(20)]
    (file := tmp_path / "t.csv").write_text("Item,Amount\n" + "".join(f"Loan,{each}\n" for each in amounts))
    (data,) = json.loads(json.dumps(read_table(str(file)).data))["tables"]
    assert [str(row[1]) for row in Table.of(data).rows] == list(map(str, amounts))
