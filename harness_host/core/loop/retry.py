"""The one retry policy, for tools and models alike."""

import logging
import random
from collections.abc import Iterable

from harness_host.core.plugins.host import Host
from harness_host.core.spec.config import Limits, LoopConfig
from harness_host.core.spec.errors import TransientError
from harness_host.core.spec.failures import ErrorCategory, Failure, RetryClassifier
from harness_host.core.util.calling import resolved, run_sync

log = logging.getLogger("harness_host")


class SmartRetry:
    """Classifies failures with the given classifiers, or else the installed ones, and says how long to wait."""

    def __init__(
        self,
        classifiers: Iterable[RetryClassifier] | None = None,
        config: LoopConfig | None = None,
        limits: Limits | None = None,
    ) -> None:
        self.classifiers = list(Host().classifiers if classifiers is None else classifiers)
        self.config, self.limits = config or LoopConfig(), limits or Limits()

    def classify(self, failure: Failure) -> ErrorCategory:
        return run_sync(self.aclassify(failure))

    async def aclassify(self, failure: Failure) -> ErrorCategory:
        if isinstance(failure.exception, TransientError):
            return ErrorCategory.TRANSIENT
        for classifier in self.classifiers:
            try:
                if category := await resolved(classifier.classify(failure)):
                    return ErrorCategory(category)
            except Exception as error:
                log.warning("Classifier %s of plugin %s failed: %r", classifier.name, classifier.plugin, error)
        return ErrorCategory.UNKNOWN

    def delay(self, category: ErrorCategory, failures: int, retry_after: float | None = None) -> float | None:
        """Seconds to wait after this many failures in a row, or `None` to give up."""
        config = self.config
        allowed = {ErrorCategory.TRANSIENT: config.max_retries, ErrorCategory.UNKNOWN: min(config.max_retries, 1)}
        if not config.enable_smart_retry or failures > allowed.get(category, 0):
            return None
        if retry_after and retry_after > self.limits.retry_after_seconds:
            return None
        return self._backoff(failures, retry_after)

    def model_delay(
        self, category: ErrorCategory, failures: int, retry_after: float | None, seconds_left: float
    ) -> float | None:
        """As `delay`, but a transient failure is also retried for as long as the wait fits in `seconds_left`."""
        if (delay := self.delay(category, failures, retry_after)) is not None:
            return delay
        is_capped = (
            "max_retries" in self.config.model_fields_set and "model_retry_seconds" not in self.limits.model_fields_set
        )
        if category != ErrorCategory.TRANSIENT or is_capped or not self.config.enable_smart_retry:
            return None
        delay = self._backoff(failures, retry_after)
        return delay if 0 < delay <= seconds_left else None

    def _backoff(self, failures: int, retry_after: float | None) -> float:
        config = self.config
        jitter = random.uniform(1 - config.jitter_factor, 1 + config.jitter_factor)
        backoff = min(config.base_delay * 2.0 ** min(failures - 1, 60), config.max_delay)
        return max(min(backoff * jitter, config.max_delay), retry_after or 0)
