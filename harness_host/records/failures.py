"""Failures of tools and models, and the classifiers that say whether to try again."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum

from harness_host.records.errors import HarnessError, describe


class ErrorCategory(StrEnum):
    TRANSIENT = "transient"
    PERMANENT = "permanent"
    CONTEXT_OVERFLOW = "context_overflow"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Failure:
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
        headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
        wait = str(getattr(error, "retry_after", None) or headers.get("Retry-After", ""))
        code = getattr(error, "code", None)
        return cls(
            provider=type(error).__module__.partition(".")[0],
            status=next((status for status in statuses if isinstance(status, int)), None),
            code=code if isinstance(code, str) else type(error).__name__,
            message=str(error),
            exception=error,
            retry_after=float(wait) if wait.replace(".", "", 1).isdecimal() else None,
        )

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
