"""Classes a failure by its firmest evidence: `x-should-retry`, a code, the status, the exception, then text."""

import re
from collections.abc import Iterator

from harness_host import ErrorCategory, Failure, RetryClassifier
from harness_plugin_retry import signs

TRANSIENT, PERMANENT = ErrorCategory.TRANSIENT, ErrorCategory.PERMANENT
_READ = 4000  # characters of a message


class StandardClassifier(RetryClassifier):
    """Knows the errors of model services, HTTP clients and databases. Other classifiers are asked first."""

    name, priority = "standard", 100

    def classify(self, failure: Failure) -> ErrorCategory | None:
        names = list(_names(failure))
        text = (failure.message or str(failure.exception or ""))[:_READ].lower()
        if not failure.status and signs.PROGRAM_FAULTS.intersection(names[:2]):
            return PERMANENT  # their messages quote data, which can say anything
        status = failure.status or _quoted_status(text)
        evidence = f"{_words(failure.code or '')} {text}"
        is_over_window = status != 429 and _has(signs.OVERFLOW, evidence) and not _has(signs.RATE_WINDOW, text)
        if is_over_window or _has(signs.OVER_MINUTE_LIMIT, text):
            return ErrorCategory.CONTEXT_OVERFLOW
        if failure.should_retry is not None:
            return TRANSIENT if failure.should_retry else PERMANENT
        return (
            _by_quota(failure, status, evidence)
            or _by_provider_code(failure)
            or _by_status(status, evidence)
            or _by_name(names, text)
            or _by_text(evidence)
        )


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text) is not None  # compiled on first use, and not at start-up


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.]", " ", name).lower()


def _names(failure: Failure) -> Iterator[str]:
    """The code, then what the exception and its causes are, the most specific first."""
    error = failure.exception
    yield failure.code or type(error).__name__
    for _ in range(5):
        if error is None:
            return
        yield type(error).__name__
        for attribute in ("sqlstate", "pgcode", "sqlite_errorname"):
            if isinstance(code := getattr(error, attribute, None), str):
                yield code
        yield from (kind.__name__ for kind in type(error).__mro__[1:])
        error = error.__cause__


def _quoted_status(text: str) -> int | None:
    match = re.search(signs.QUOTED_STATUS, text)
    return int(next(filter(None, match.groups()))) if match else None


def _by_quota(failure: Failure, status: int | None, evidence: str) -> ErrorCategory | None:
    """One status, 429, serves both for a moment's throttling and for an account that has run dry."""
    provider = (failure.provider or "").lower()
    if status == 402:
        return TRANSIENT if failure.retry_after else PERMANENT
    if _has(signs.SPENT, evidence) or (status == 429 and _has(signs.NEVER_FITS, evidence)):
        return PERMANENT
    if _has(signs.QUOTA, evidence):
        throttles = provider in signs.QUOTA_MEANS_THROTTLING or failure.retry_after or _has(signs.RATE_WINDOW, evidence)
        return TRANSIENT if throttles else PERMANENT
    return None


def _by_provider_code(failure: Failure) -> ErrorCategory | None:
    provider, code = (failure.provider or "").lower(), str(failure.code or "")
    for providers, transient, every in signs.NUMBERED:
        if provider.startswith(providers) and re.fullmatch(every, code):
            return TRANSIENT if re.fullmatch(transient, code) else PERMANENT
    return None


def _by_status(status: int | None, evidence: str) -> ErrorCategory | None:
    if status is None or status < 400:
        return None
    if status in (501, 505, 511) or (status >= 500 and _has(signs.LASTING, evidence)):
        return PERMANENT
    if status == 409:
        return PERMANENT if _has(r"already exists|duplicate|已存在", evidence) else TRANSIENT
    # Some services throttle with 400 or 403.
    is_throttled = status in (400, 403) and _has(signs.THROTTLED, evidence)
    return TRANSIENT if status >= 500 or status in (408, 423, 425, 429, 498, 499) or is_throttled else PERMANENT


def _by_name(names: list[str], text: str) -> ErrorCategory | None:
    for name in names:
        if re.fullmatch(signs.SQLSTATE, name):
            return TRANSIENT if re.fullmatch(signs.TRANSIENT_SQLSTATE, name) else PERMANENT
        if _has(signs.TRANSIENT_NAME, words := _words(name)) and not _has(signs.MISNAMED, words):
            # Clients report a bad certificate or password as one more failure to connect.
            return PERMANENT if _has(signs.LASTING, text) else TRANSIENT
        if name in signs.PROGRAM_FAULTS or _has(signs.PERMANENT_NAME, words):
            return PERMANENT
    return None


def _by_text(evidence: str) -> ErrorCategory | None:
    if _has(signs.LASTING, evidence):
        return PERMANENT
    if _has(signs.TRANSIENT_TEXT, evidence) and not _has(signs.ABOUT_DATA, evidence):
        return TRANSIENT
    return PERMANENT if _has(signs.ABOUT_DATA, evidence) or _has(signs.PERMANENT_TEXT, evidence) else None
