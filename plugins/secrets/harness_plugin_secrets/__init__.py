"""Keeps credentials away from the model, the journal, written files and the answer."""

from harness_host import Middleware, Rule, hookimpl
from harness_plugin_secrets.redaction import Redaction
from harness_plugin_secrets.rules import NoSecretsInCalls, NoSecretsInFiles
from harness_plugin_secrets.settings import Settings
from harness_plugin_secrets.spread import NoSecretsCopied

__all__ = ["Settings"]


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [Redaction(settings)]


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    return [NoSecretsInCalls(settings), NoSecretsInFiles(settings), NoSecretsCopied(settings)]
