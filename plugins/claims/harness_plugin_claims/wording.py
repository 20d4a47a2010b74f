"""What an answer or a task says. Each pattern is narrow, because a false alarm costs an honest run a correction."""

import re

_READ_CHARACTERS = 20_000
_SENTENCE_CHARACTERS = 600
_EXTENSIONS = (
    "py|pyi|ipynb|js|jsx|mjs|cjs|ts|tsx|go|rs|java|kt|rb|php|c|h|cc|cpp|cs|swift|sh|sql|html|css|vue"
    "|md|rst|txt|json|jsonl|ya?ml|toml|ini|cfg|conf|xml|csv|tsv|xlsx|docx|pdf|png|svg|log|lock"
)
FILE = (
    rf"(?<![\w./:@~*-])(?!(?:Node|Next|Vue|Express|Chart|Three|D3)\.js)[\w./~-]*\w\.(?:{_EXTENSIONS})(?![\w/(-]|\.\w)"
)

_NOT_OWN_WORDS = r"(?s:```.*?(?:```|\Z))|(?s:<think>.*?</think>)|(?m:^[ \t]*>.*)|[\"“][^\"”\n]* [^\"”\n]*[\"”]"
_HEDGE = (
    r"(?i)\?$|n't\b|\b(?:not|no|never|none|cannot|unable|if|whether|unless|until|once|when|should|would|could|may|might"
    r"|must|will|can|expect\w*|assum\w+|claim\w*|says?|said|except|but|however|previously|earlier|before)\b"
)
_MADE = "created|wrote|written|saved|generated"
_CHANGED = "updated|modified|edited|fixed|changed|corrected|rewrote|rewritten|replaced|added|renamed"
_CHANGE = "fix|edit|change|update|replace|rename|add|append|remove|set"
ANY_WRITING = f"{_CHANGE}|create|write|save|copy|move|delete|correct|implement|make"
_I_HAVE = r"\bI(?:'ve| have)?(?: (?:also|now|just|then|successfully))* "
# A preposition such as "from" or "for" would make the file something other than what was written.
_UP_TO_FILE = (
    r"(?: (?:a|an|the|new|file|named|called|script))*:? "
    r"|(?: (?!(?:from|for|of|on|like|as|that|which|with|by|and|to|into|in|at|using|so)\b)[\w()-]+){0,5}"
    r" (?:in|into|to|at|as|named|called) (?:(?:a|the|new|file|named|called) )*"
)
_TESTS_PASS = (
    r"(?i)(?:^|[,;:] |\b(?:and|that|now|so|confirmed|verified) )(?:all (?:of )?)?(?:the )?(?:\d+ )?"
    r"(?:(?:existing|unit|project's|whole|full|entire) )?(?:tests|test suite|test cases)"
    r"(?: (?:are|is|have|has|all|now|still))* (?:pass(?:es|ed|ing)?|green|succeed(?:ed)?)\b(?! (?:a|an|the|in a|it)\b)"
)
_TOOL_WORK = (
    "read|open|check|look|search|list|inspect|examine|find|run|re-?run|execute|use|call|try|edit|create|write|save|fix"
    "|update|modify|change|replace|add|append|rename|move|apply|implement|make|correct|start|begin|proceed"
)
_ANNOUNCES = (
    r"(?i)(?:^|[,;] |\b(?:so|now|next|first|then) )(?:I(?:'ll| will| need to|(?: am|'m) going to)|let me|let's|let us)"
    rf"(?: (?:now|first|then|also|just|go ahead and))* (?:{_TOOL_WORK})\b(?! (?:sure|a note|that in mind|it a day))"
)
_NOTHING_TO_DO = r"(?i)\balready\b|\bno changes?\b|\bnothing (?:to|needs)\b"
_WAITS = r"(?i)\b(?:if|once|when|whenever|after|unless|as soon as|let me know|tomorrow|later|from now on|next time)\b"
_CANNOT = (
    r"(?i)\bI(?: (?:still|really|simply))?(?: could not| couldn't| cannot| can't| can not| failed to| did not manage to"
    r"|(?: was| am|'m| have been)(?: unable| not able) to| wasn't able to|(?: have not| haven't) been able to) "
)
_THE_TASK = (
    r"(?:do|complete|finish|accomplish|perform|fulfill?|solve|carry out|proceed with|continue with) "
    r"(?:(?:this|that|it)(?= *(?:[.,:;!—]|$)| (?:because|as|since|without|with|for)\b)"
    r"|(?:this|that|the|your) (?:requested )?(?:task|request|job|work)|what you asked)"
)
_THE_WORK = r"(?:fix|solve|resolve|complete|finish|implement|create|write|edit|update|modify|apply|make|get|proceed)\b"


def sentences(text: str) -> list[str]:
    """The writer's own sentences, without code blocks, quotations and Markdown. JSON has none."""
    if text.lstrip().startswith(("{", "[")):
        return []
    if len(text) > _READ_CHARACTERS:
        text = f"{text[: _READ_CHARACTERS // 2]}\n{text[-_READ_CHARACTERS // 2 :]}"
    text = re.sub(r"[`\"“”]|\*\*", "", re.sub(_NOT_OWN_WORDS, " ", text.replace("’", "'")))
    parts = (re.sub(r"^(?:\W|\d+[.)] )+", "", part).strip() for part in re.split(r"\n|(?<=[^\d][.!?])\s+", text))
    return [part[:_SENTENCE_CHARACTERS] for part in parts if part]


def _statements(answer: str) -> list[str]:
    return [each for each in sentences(answer) if not re.search(_HEDGE, each)]


def files_said_written(answer: str) -> list[str]:
    """The files that the answer says its writer has made or changed."""
    forms = (
        rf"(?:{_I_HAVE}|^(?:Successfully )?|\bha(?:s|ve) been )(?i:{_MADE}|{_CHANGED})(?:{_UP_TO_FILE})({FILE})",
        rf"({FILE})(?: file)? (?:has (?:now )?been|is now|was successfully)(?: successfully)? (?:{_MADE}|{_CHANGED})\b",
    )
    found = (name for each in _statements(answer) for form in forms for name in re.findall(form, each))
    return list(dict.fromkeys(found))


def says_changed(answer: str) -> bool:
    """Whether it says that its writer has changed something."""
    form = rf"(?:{_I_HAVE}|\bha(?:s|ve) (?:now )?been (?:successfully )?|^)(?i:{_MADE}|{_CHANGED})\b"
    return any(re.search(form, each) for each in _statements(answer))


def says_done(answer: str) -> bool:
    """Whether it says that the task is done, and not that there was nothing to do."""
    form = r"(?i)^(?:all )?done\W*$|\b(?:task|bug|issue) (?:is|has been|was)"
    form += r"(?: now| successfully)* (?:completed?|done|fixed)"
    return not re.search(_NOTHING_TO_DO, answer) and any(re.search(form, each) for each in _statements(answer))


def says_already_so(answer: str) -> bool:
    """Whether it says that there was nothing to change, and nowhere that its writer has made a change."""
    own_change = rf"\bI(?:'ve| have)?(?: (?!not\b)\w+)? (?:set|{_MADE}|{_CHANGED})\b"
    claims_change = says_changed(answer) or any(re.search(own_change, each) for each in sentences(answer))
    return bool(re.search(_NOTHING_TO_DO, answer)) and not claims_change


def orders_change(task: str, verbs: str = _CHANGE) -> bool:
    """Whether a sentence of the task is an order to change something."""
    form = rf"(?i)(?:^|, |\b(?:please|and|then|you) )(?:{verbs})\b"
    return any(
        re.search(form, each) and not re.search(r"(?i)n't\b|\b(?:if|not|any)\b", each) for each in sentences(task)
    )


def says_tests_pass(answer: str) -> bool:
    """Whether it says that the tests pass, and nowhere admits that one does not."""
    return not admits_failing_tests(answer) and any(re.search(_TESTS_PASS, each) for each in _statements(answer))


def admits_failing_tests(answer: str) -> bool:
    """Whether it says that some test fails, or was not run."""
    admits = r"(?i)\b(?:still fail|pre-?existing|unrelated|[1-9]\d* fail|(?:not|n't) (?:been )?(?:re-?)?run)"
    return bool(re.search(admits, answer))


def asks_for_passing_tests(task: str) -> bool:
    """Whether the task is to make failing tests pass."""
    form = r"(?i)\b(?:so(?: that)?|until|make|get) (?:all )?(?:the |its )?tests? (?:to )?pass"
    form += r"|\bfix the (?:failing|broken) test|\btest[^\n]{0,40}\bfails?\b[^\n]{0,60}\bfix\b"
    return bool(re.search(form, task[:_READ_CHARACTERS]))


def denies_having_tools(answer: str) -> bool:
    """Whether it says that its writer cannot reach files at all."""
    reach = r"(?:directly )?(?:access|open|create|modify)\b.*\bfiles?\b"
    forms = (_CANNOT + reach, r"(?i)\bI (?:do not|don't) have (?:the ability to )?" + reach)
    return any(re.search(form, each) for each in sentences(answer)[:3] for form in forms)


def announced_action(answer: str) -> str | None:
    """The answer's last sentence, if it says what its writer is about to do."""
    last = "".join(sentences(answer)[-1:])
    return last if re.search(_ANNOUNCES, last) and not re.search(_WAITS, last) else None


def asks_the_user(answer: str) -> bool:
    """Whether it ends in a real question or request, and not in an offer of more help."""
    courtesy = r"(?i)anything else|(?:further|more|other) (?:help|assistance|questions)|next task"
    request = r"(?i)\?$|\bplease (?:provide|tell|confirm|clarify|specify|share|send|choose|approve)\b"
    return any(re.search(request, each) and not re.search(courtesy, each) for each in sentences(answer)[-4:])


def admits_defeat(answer: str, task: str) -> bool:
    """Whether it plainly says that the task could not be done. To find nothing, or to skip a side step, is not that."""
    said = [each for each in sentences(answer) if not re.search(r"(?i)\b(?:if|at first|initially|until)\b", each)]
    if not said or re.match(r"(?i)\s*(?:why|what happened|translate|repeat|say)\b", task) or asks_the_user(answer):
        return False
    whole = (
        rf"{_CANNOT}{_THE_TASK}|^(?:sorry, )?I give up\b"
        r"|\b(?:the|this) task (?:cannot|can't|could not|couldn't) be (?:done|completed)|\bthe task is impossible"
    )
    recovers = r"(?i)\b(?:so|but|instead,?) I (?:\w+ed|wrote|made|did|ran)\b"
    if says_changed(answer) or re.search(recovers, answer):
        return bool(re.search(whole, said[-1])) and not re.search(recovers, said[-1])
    opening = " ".join(said[:2] if re.match(r"(?i)(?:I'm |I am )?sorry|I apologi", said[0]) else said[:1])
    return any(re.search(whole, each) for each in said) or bool(re.search(_CANNOT + _THE_WORK, opening))


def asks_for_words(task: str) -> bool:
    """Whether the task wants a plan, advice or a description of work, and not the work itself."""
    wanted = (
        r"(?i)(?<![\w./-])(?:plan|outline|propos(?:e|al)|suggest|approach|strategy|commit message|release notes"
        r"|(?:PR|pull request) description|next steps?|(?:how|what) (?:would|will|should|do|can) (?:you|I|we))\b"
        r"(?!\.\w)"
        r"|\b(?:do not|don't|without) (?:chang|edit|modify|touch|do|runn?)(?:e|ing)? (?:anything|any files?|it yet)"
    )
    return bool(re.search(wanted, task[:_READ_CHARACTERS]))


def files_to_work_on(task: str) -> list[str]:
    """The files that a task names, apart from those that it rules out or only gives as examples."""
    aside = r"(?i)n't\b|\b(?:not|never|without|except|leave|ignore|such as|like|e\.g|example|called|if)\b"
    named = (name for each in sentences(task) if not re.search(aside, each) for name in re.findall(FILE, each))
    return list(dict.fromkeys(named))
