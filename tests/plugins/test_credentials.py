"""Every credential here is made up."""

import pytest
from pydantic import SecretStr

from harness_host.core.plugins.credentials import SECRET_MASK, mask_secrets, own_secrets, secrets_in
from harness_host.core.spec.host import Layer


@pytest.mark.parametrize(
    "text",
    [
        "https://me:plum@example.invalid/a.git",
        "url = https://plum0123456789@example.invalid/a.git",
        "https://plum0123456789:x-oauth-basic@example.invalid",
        "https://me@example.invalid:plum@example.invalid",
        '{"db": "redis://:p@plum$#1@localhost:6379"}',
        "extraheader = AUTHORIZATION: basic plum0123456789==",
    ],
)
def test_a_credential_is_masked_once(text):
    assert "plum" not in (masked := mask_secrets(text))
    assert masked.count(SECRET_MASK) == 1 and mask_secrets(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "ssh://git@example.invalid/a.git https://someone@example.invalid",
        "postgres://postgres:postgres@localhost http://user:pass@host amqp://app:app@host",
        "postgres://${USER}:${PASSWORD}@db f'https://{user}:{key}@host' https://oauth2:$CI_TOKEN@host",
        "http://localhost:3000/@scope/name http://localhost:3000?to=a@example.invalid",
        "docker://alpine:3.20.1@sha256:00ff",
        "Authorization: Bearer YOUR_ACCESS_TOKEN",
    ],
)
def test_other_text_is_left_alone(text):
    assert mask_secrets(text) == text


def test_a_known_secret_is_masked_whole_unless_it_could_be_a_word_or_a_path():
    known = ["plum-4471", "plum-4471-and-more", "not-needed", "/etc/ssl/server1.key"]
    assert mask_secrets(" ".join(known), known) == f"{SECRET_MASK} {SECRET_MASK} not-needed /etc/ssl/server1.key"
    assert mask_secrets("ftp://me:plum@host", by_shape=False) == "ftp://me:plum@host"


def test_a_files_secrets_are_found():
    text = (
        'TOKEN="plum-4471"\r\nDB=pg://app:plum-4472@db\nAuthorization: Bearer plum-4473\nPASSWORD=postgres\nA=b-12345'
    )
    assert secrets_in(text) == {"plum-4471", "plum-4472", "plum-4473"}


def test_the_harnesss_own_secrets_are_found_in_settings_and_variables():
    provider = {"key_variable": "MY_LLM", "held": SecretStr("plum-held"), "headers": {"X-Api-Key": "plum-header"}}
    layers = [Layer("a", {"providers": {"a": provider}, "sort_key": "created_at", "api_key": "none"})]
    variables = {"MY_LLM": "plum-named", "GH_TOKEN": "plum-0123456789", "TLS_KEY": "/etc/ssl/server1.key"}
    assert own_secrets(layers, {}) == {"plum-held", "plum-header"}
    assert own_secrets(layers, variables) == {"plum-held", "plum-header", "plum-named", "plum-0123456789"}
