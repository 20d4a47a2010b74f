"""What the words of a statement suggest. They are hints: the arithmetic has the last word."""

import re


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_TOTAL = r"(?:sub|grand)?[ -]?tota(?:ls?|le|al|ux)|sum|(?:zwischen|bilanz|gesamt)?summe|(?:ins)?gesamt"
TOTAL = _words(rf"(?<![a-z])(?:{_TOTAL})(?![a-z])|[合小总總共][计計]|[总總][额額]|[总總](?:收入|成本|资产|負債|负债)")
# A total and nothing more, so it can only mean the rows next to it.
BARE_TOTAL = _words(rf"(?:{_TOTAL}|[合小总總共] ?[计計])\W*(?:\(.*\)|\d)?\W*")
RESULT = _words(
    r"\b(?:net|gross|profit|income|loss|earnings|ebit\w*|margin|surplus|deficit|result|balances?|end|ending|closing"
    r"|outstanding|(?:non|un)-?vested|consolidated|adjusted|cash|provision|expense|revenues?|sales|equity|at|as of"
    r"|december|june|march|september|carrying|non-gaap|group)\b|[净淨]|利[润潤]|[余餘][额額]|毛利|[账帳]面"
)
LESS = _words(r"^\W*(?:less|minus|deduct|abzüglich|moins)\b|^[减減] ?[:：]|^\(-\)")
PLUS = _words(r"^\W*(?:add|plus)\b|^加 ?[:：]")
OF_WHICH = _words(r"^\W*(?:of which|[t]?hereof|including|incl\.|davon|dont)\b|^\W*其中")
COST = _words(
    r"cost|expens|\btax|depreciation|amorti[sz]ation|allowance|provision|impairment|research|selling|marketing"
    r"|administrative|liabilit|成本|[费費]用|[税稅]|支出|折旧|准备"
)
RATIO = _words(
    r"%|\bper ?cent|\bpct\b|\bper\b|/ ?(?:share|unit)|\baverage|\bavg\b|\bmean\b|\bmedian\b|\bratio\b|\bmargin|\byield"
    r"|(?<!fixed.)(?<!floating.)(?<!variable.)\brates?\b|\bprices?\b|\beps\b|\bli(?:fe|ves)\b|\bin years\b|\(years\)"
    r"|\bpar value|^(?:basic|diluted)$|\bgrowth\b|\bmultiple\b|\bunit cost"
    r"|率|比例|占比|比重|同比|[环環]比|平均|每股|[单單][价價]"
)
SHARES = _words(r"\bshares\b|\bnumber of\b|股[数數]|[数數]量|人[数數]")
REFERENCE = _words(
    r"(?:^|\b)(?:notes?|ref\.?|reference|page|line|code|id|no\.?|anhang)$|^(?:#|year|account)$|附[注註]|注释|行次|序号|编[号码]"
)
CHANGE = _words(r"(?<!effect of )\bchange|\bvs|versus|compared")  # the effect of a change is an amount
MONTH = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?"
)
PERIOD = _words(
    rf"\b(?:years?|fiscal|fy|ended|ending|as (?:of|at)|{MONTH})\b|[$€£¥]|million|thousand|[年月日]|期[初末]|[本上]期"
)
# Words that do not describe the row's figures: "In millions, except per share", "Stock, $0.01 par value", "VAT 20%".
_REMARK = _words(
    r"\b(?:except|effect of)\b.*|\([^()]*填列\)|\$ ?[\d.]+ (?:par|per)\b.*|汇率变动"
    r"|\b\d\d?(?:[.,]\d+)?%(?! o[fr]\b)"
)
NOT_GIVEN = _words(r"#?n[./]? ?[am]\.?|tb[acd]|unknown|none|null|nan|not \w+|\W+|不适用")


def names_total(label: str) -> bool:
    """`Total assets` does. `% of total` and `Average total assets` do not."""
    return bool(TOTAL.search(label)) and not is_ratio(label)


def is_ratio(label: str) -> bool:
    return bool(RATIO.search(_REMARK.sub("", label)))


def measure(label: str) -> str:
    """What a row or column counts in: `ratio` (per share and percentages too), `count` or `amount`."""
    return "ratio" if is_ratio(label) else "count" if SHARES.search(_REMARK.sub("", label)) else "amount"


def is_summable(heading: str) -> bool:
    """Whether a column with this heading holds amounts that can be added."""
    return not (is_ratio(heading) or REFERENCE.search(heading))


def key(label: str) -> str:
    """The label's words, without case, punctuation, numbering or remarks in brackets."""
    bare = re.sub(r"\([^()]*\)|['’]|^[一二三四五六七八九十]+、", "", label.casefold().replace("&", " and "))
    return " ".join(re.findall(r"[^\W\d_]+", bare))
