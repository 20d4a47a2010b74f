"""Failures of tools and models, and the classifiers that say whether to try again."""

import re
from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import Any

from harness_host.core.spec.errors import HarnessError, describe
from harness_host.core.spec.records import record

# After these, a request may have reached the other side.
_NO_REPLY = (
    r"(?i)(?<!column: )time[ds]?[ _-]?out|deadline.?(exceed|expir)|\b504\b|超时"
    r"|connection.{0,5}(reset|abort|closed|lost|broke)|(closed|reset) by|disconnect|broken.?pipe|连接.?(中断|重置)"
    r"|unexpected.eof|IncompleteRead|(EOF|Read|Write|Protocol|Payload)Error"
)
# These say that the input was wrong, even if their text names a timeout or a deadline.
_BAD_INPUT = (ValueError, TypeError, LookupError, ArithmeticError, AssertionError, AttributeError)
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|milli|h|m|s|秒|分)[a-z]*"
_NAMED_WAIT = rf"(?i)(?:(?:try again|retry(?:ing)?) (?:in|after)|wait) ((?:{_DURATION} ?)+)|(\d+ ?[秒分])钟?后"
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "秒": 1, "m": 60, "分": 60, "h": 3600}


class ErrorCategory(StrEnum):
    """What a failure is, for retries: `transient` ones are retried, `unknown` ones once, and the others never."""

    TRANSIENT = "transient"
    PERMANENT = "permanent"
    CONTEXT_OVERFLOW = "context_overflow"
    UNKNOWN = "unknown"


@record(frozen=True)
class Failure:
    """What is known of a failed tool call or model call. Retry classifiers are given this."""

    provider: str | None = None
    status: int | None = None
    code: str | None = None
    message: str | None = None
    exception: BaseException | None = None
    retry_after: float | None = None
    should_retry: bool | None = None  # the service's own word, as in `x-should-retry`

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Read what the usual HTTP clients and SDKs put on their exceptions."""
        if isinstance(error, ModelError):
            return error.failure
        response = getattr(error, "response", None)
        statuses = (getattr(source, name, None) for source in (error, response) for name in ("status_code", "status"))
        headers: Any = getattr(response, "headers", None) or getattr(error, "headers", None)
        asked = headers.get("Retry-After") if hasattr(headers, "get") else None  # a table's headers are a list
        wait = str(getattr(error, "retry_after", None) or asked)
        code = getattr(error, "code", None)
        return cls(
            provider=type(error).__module__.partition(".")[0],
            status=next((status for status in statuses if isinstance(status, int)), None),
            code=code if isinstance(code, str) else type(error).__name__,
            message=str(error),
            exception=error,
            retry_after=float(wait) if wait.replace(".", "", 1).isdecimal() else None,
        )

    @property
    def wait(self) -> float | None:
        """The seconds that the service asked us to wait: in a header, or else in its message."""
        if self.retry_after or not (named := re.search(_NAMED_WAIT, (self.message or "")[:4000])):
            return self.retry_after
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION, named[0].lower()))

    @property
    def got_no_reply(self) -> bool:
        """Whether a request may have been received, though its reply was not: a timeout, or a broken connection."""
        errors = [each for each in (self.exception, self.exception and self.exception.__cause__) if each]
        texts = [type(each).__name__ if isinstance(each, _BAD_INPUT) else describe(each) for each in errors]
        return re.search(_NO_REPLY, " ".join(texts) or self.message or "") is not None

    def __str__(self) -> str:
        if self.exception and not self.status and self.message in (None, str(self.exception)):
            return describe(self.exception)
        label = " ".join(str(part) for part in (self.provider, self.status, self.code) if part)
        return ": ".join(part for part in (label, self.message) if part)


class ModelError(HarnessError):
    """A model call failed. The host sets `category` before middleware sees the error."""

    def __init__(self, failure: Failure, category: ErrorCategory | None = None) -> None:
        super().__init__(str(failure))
        self.failure, self.category = failure, category


class RetryClassifier:
    """Class form of `@retry_classifier`."""

    name: str = ""
    priority: int = 0  # lowest first; the standard classifier has 100
    plugin: str = ""

    def classify(self, failure: Failure) -> ErrorCategory | Awaitable[ErrorCategory | None] | None:
        raise NotImplementedError


def retry_classifier(
    function: Callable[[Failure], ErrorCategory | Awaitable[ErrorCategory | None] | None],
) -> RetryClassifier:
    """Make a classifier of a function that returns a category, or `None` to leave the failure to others."""
    classifier = RetryClassifier()
    classifier.name, classifier.__doc__ = function.__name__, function.__doc__
    vars(classifier)["classify"] = function
    return classifier
