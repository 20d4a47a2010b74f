"""The one header that signs a request in: with a key, or with a token that a command prints."""

import re
import subprocess
import threading
import time
from pathlib import Path

from harness_host import SetupError, in_thread, shorten
from harness_plugin_models.endpoint import Endpoint

_COMMAND_SECONDS = 60
_CREDENTIAL_HEADERS = {"authorization", "x-api-key", "api-key"}


class Credentials:
    """Serves all of a model's sessions, on any thread."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, own = endpoint, endpoint.own
        usual = "authorization" if endpoint.token_command else endpoint.preset.key_header
        self._name = (own.key_header or usual).lower()
        self._is_left_to_user = not own.key_header and bool(_CREDENTIAL_HEADERS & endpoint.headers.keys())
        # Gateways for Messages differ in which header they read, and some refuse a request that has both.
        is_gateway = endpoint.preset.name == "anthropic" and not endpoint.is_official
        self._may_switch = is_gateway and not own.key_header and bool(endpoint.key)
        self._token, self._expires, self._lock = "", 0.0, threading.Lock()

    async def header(self) -> dict[str, str]:
        """Raises `SetupError` if the token command fails."""
        if self._endpoint.token_command and time.monotonic() >= self._expires:
            await in_thread(self._renew)
        secret = self._token or self._endpoint.key
        if not secret or self._is_left_to_user:
            return {}
        return {self._name: f"Bearer {secret}" if self._name == "authorization" else secret}

    def refused(self, header: dict[str, str]) -> bool:
        """Note that the service answered 401 to `header`, and say whether another one is worth a try."""
        if self._token:
            if any(value.endswith(self._token) for value in header.values()):  # else it has been renewed since
                self._expires = 0
            return True
        if self._may_switch and header:
            self._name = "x-api-key" if "authorization" in header else "authorization"
            return True
        return False

    def _renew(self) -> None:
        with self._lock:
            if time.monotonic() >= self._expires:
                self._token = self._run_command()
                self._endpoint.tokens.append(self._token)
                self._expires = time.monotonic() + self._endpoint.own.token_seconds

    def _run_command(self) -> str:
        command = self._endpoint.token_command
        try:
            # Not in the workspace: a program may load code from its folder, and the agent can write there.
            done = subprocess.run(
                command, cwd=Path.home(), stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_SECONDS
            )
        except subprocess.TimeoutExpired:
            problem = f"did not end within {_COMMAND_SECONDS} s"
        except OSError as error:
            problem = f"could not start ({error.strerror})"
        else:
            token = done.stdout.decode("utf-8-sig", "replace").strip()
            if not done.returncode and re.fullmatch(r"[!-~]+", token):
                return token
            said = shorten(self._endpoint.scrub(done.stderr.decode(errors="replace")), 300)
            problem = f"ended with {done.returncode} ({said})" if done.returncode else "must print a token and no more"
        raise SetupError(
            f"The token command of {self._endpoint.provider}, {Path(command[0]).name}, {problem}. "
            "Sign in with that program, or correct token_command."
        )
