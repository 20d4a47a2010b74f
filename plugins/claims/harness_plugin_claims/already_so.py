"""Whether an answer is right to say that an ordered change is already there.

A small model often says so wrongly, and says it again when it is sent back. So it is believed only if the task names
the wanted value, and the file that the model read has that value.
"""

import re

from harness_host import Check
from harness_plugin_claims import record, wording

_PLACE = rf",? ?\b(?:[Ii]n|to) (?:the file )?{wording.FILE},?"
_WORD = r"'?([^\s']+?)'?"
_SET = rf"(?:set|change|update) (?:\S+ ){{0,3}}?{_WORD}(?: from \S+)? to {_WORD}"
_REPLACE = rf"replace {_WORD} (?:with|by) {_WORD}"
_ADD = rf"(?:add|append) (?:the (?:line|word) )?{_WORD}"


def is_already_so(check: Check) -> bool:
    """Whether the answer says that nothing had to change, and the task's one file bears that out for every order."""
    if not (check.session and wording.says_already_so(str(check.value))):
        return False
    task = check.history.last_user_message
    files = wording.files_to_work_on(task)
    text = record.text_read(check.session, files[0]) if len(files) == 1 else ""
    # `sentences` does not end one after a digit, as in "Set it to 5. Keep the rest."
    sentences = (part for each in wording.sentences(task) for part in re.split(r"(?<=\d\.) ", each))
    orders = [each for each in sentences if wording.orders_change(each, wording.ANY_WRITING)]
    return bool(text and orders) and all(_is_carried_out(order, text) for order in orders)


def _is_carried_out(order: str, text: str) -> bool:
    """An order of any other form than these three cannot be checked."""
    order = re.sub(_PLACE, "", order).strip(" .!")
    if re.search(r"(?i), |\b(?:and|then)\b", order):  # it may be two orders
        return False
    if found := re.fullmatch(f"(?i)(?:please )?{_SET}", order):
        name, value = found.groups()
        assignment = rf"""(?m)^[^#;\n]*?(?<![\w.-])(?i:{re.escape(name)})["']? *[=:] *["']?([^\s"',;}}]*)"""
        return {*re.findall(assignment, text)} == {value} or text.strip() == value
    if found := re.fullmatch(f"(?i)(?:please )?{_REPLACE}", order):
        old, new = found.groups()
        return new in text and old.lower() not in text.replace(new, "").lower()
    found = re.fullmatch(f"(?i)(?:please )?{_ADD}", order)
    return bool(found and found[1] in map(str.strip, text.splitlines()))
