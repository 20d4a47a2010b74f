"""Logins. The SDK gets and renews the tokens, and keeps them in a private folder for each server's address."""

from pathlib import Path

from mcp.client.oauth import AuthorizationHandler, FileOAuthStore, OAuthApp, RegisteredClient, ServerSettings, UserAuth

from harness_host import SetupError, digest
from harness_plugin_mcp.settings import Server


def login(server: Server, home: Path, sign_in: AuthorizationHandler | None = None) -> UserAuth:
    """Sends the server's token. Without `sign_in`, it never starts a login."""
    url, oauth = server.url or "", server.oauth
    client = None
    if oauth.client_id and oauth.issuer:
        client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=oauth.client_secret)
    try:
        settings = ServerSettings(
            client=client,
            issuer=None if client else oauth.issuer,
            scopes=oauth.scopes,
            redirect_uri=oauth.redirect_uri,
            allow_fixed_redirect_uri=bool(oauth.redirect_uri),
        )
        store = FileOAuthStore(_folder(server, home), encryption_key=None)
        app = OAuthApp("harness-host", store=store, authorization_handler=sign_in, server_settings={url: settings})
        return app.auth(url, user_id="local")
    except ValueError as error:
        raise SetupError(f"its `url` or `oauth` does not suit a login: {error}.") from None


def stored_login(server: Server, home: Path) -> UserAuth | None:
    """The login that `harness mcp login` made, unless the entry has a credential of its own."""
    return login(server, home) if server.takes_login and _folder(server, home).is_dir() else None


def _folder(server: Server, home: Path) -> Path:
    return home / "mcp" / digest(server.url)
