"""Turns the many shapes of a service's error into one `Failure`."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from harness_host import ErrorCategory, Failure, ModelError, as_text, from_json, shorten
from harness_plugin_models.endpoint import Endpoint

_LONGEST_MESSAGE = 1500

# An error inside a stream comes after the status 200, so its type has to stand in for a status.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "api_error": 500,
    "server_error": 500,
    "overloaded_error": 529,
}


def broken(endpoint: Endpoint, message: str, *, retry: bool | None) -> ModelError:
    """A failure that the service did not report itself. The exception is left out, as it may hold the headers."""
    failure = Failure(endpoint.provider, message=endpoint.scrub(message), should_retry=retry)
    return ModelError(failure, ErrorCategory.PERMANENT if retry is False else None)


def refused(endpoint: Endpoint, status: int, headers: Mapping[str, str], body: str) -> ModelError:
    """The failure that an HTTP error stands for."""
    content: Any = body
    with suppress(ValueError, RecursionError):
        content = from_json(content)
    return reported(endpoint, content, status, headers)


def reported(
    endpoint: Endpoint, content: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ModelError:
    """The failure in an error object, from a response's body or from an event of its stream."""
    headers = headers or {}
    content = content[0] if isinstance(content, list) and content else content  # Gemini
    error = content.get("error") or content if isinstance(content, dict) else content
    if not isinstance(error, dict):
        error = {"message": re.sub(r"<[^<>]{1,200}>", " ", as_text(error))}  # such as a gateway's HTML page
    names = [name for key in ("code", "status", "type") if isinstance(name := error.get(key), str) and name != "error"]
    number = error.get("code") if isinstance(error.get("code"), int) else None
    status = status or (number if number and 400 <= number < 600 else None)
    status = status or next((_STATUS_OF_TYPE[name] for name in names if name in _STATUS_OF_TYPE), None)
    message = as_text(error.get("message") or error.get("detail") or (error if error.keys() - {"message"} else ""))
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's upstream error
        message += f" {as_text(metadata['raw'])}"
    details = as_text(error.get("details") or "")
    message += "".join(f" ({quota})" for quota in re.findall(r'"quotaId":"([\w-]+)"', details)[:3])
    delay = re.search(r'"retryDelay":"(\d+(?:\.\d+)?)s"', details)
    message = shorten(endpoint.scrub(message), _LONGEST_MESSAGE)
    return ModelError(
        Failure(
            endpoint.provider,
            status,
            shorten(endpoint.scrub(names[0]), 80) if names else str(number) if number and number != status else None,
            " ".join(filter(None, [message, _remedy(endpoint, status)])),
            retry_after=_retry_after(headers) or (float(delay[1]) if delay else None),
            should_retry={"true": True, "false": False}.get(headers.get("x-should-retry", "")),
        )
    )


def _remedy(endpoint: Endpoint, status: int | None) -> str | None:
    if status == 401 and endpoint.token_command:
        return "(A new token was refused too. Check the account that the token command signs in with.)"
    if status == 401 and endpoint.key_source:
        return (
            f"(Check the key in {endpoint.key_source}.)" if endpoint.key else f"(Set a key in {endpoint.key_source}.)"
        )
    if status in (404, 405):
        hint = "" if endpoint.address.path else ": most end in /v1"
        return f"(Check the model's name, and that {endpoint} is the API's base URL{hint}.)"
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) / per_second
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    return None
