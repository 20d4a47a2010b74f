"""Says which failures are worth another try."""

from harness_host import RetryClassifier, hookimpl
from harness_plugin_retry.classifier import StandardClassifier


@hookimpl
def harness_retry_classifiers() -> list[RetryClassifier]:
    return [StandardClassifier()]
