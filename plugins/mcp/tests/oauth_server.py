"""The SDK's own MCP and authorization server, which lets anyone in: `oauth_server.py http | sse`."""

import secrets
import socket
import sys
import time

import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken


class Provider:
    def __init__(self):
        own = OAuthClientInformationFull(
            client_id="own",
            client_secret="own-secret",
            token_endpoint_auth_method="client_secret_post",
            redirect_uris=["http://127.0.0.1:33418/back"],
        )
        self.clients, self.codes, self.access, self.refresh = {"own": own}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code, given = secrets.token_hex(), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 600, client_id=client.client_id, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        access, refresh = f"token-{secrets.token_hex()}", f"token-{secrets.token_hex()}"
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        del self.refresh[refresh_token.token]
        return await self.exchange_authorization_code(client, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()


listener, provider = socket.create_server(("127.0.0.1", 0)), Provider()
root = f"http://127.0.0.1:{listener.getsockname()[1]}"
url = f"{root}/{'sse' if 'sse' in sys.argv else 'mcp'}"
settings = AuthSettings(
    issuer_url=root,
    resource_server_url=url,
    validate_token_resource=False,
    client_registration_options=ClientRegistrationOptions(enabled=True),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("locked", auth_server_provider=provider, auth=settings)


@server.tool()
def expire(for_good: bool = False) -> str:
    """Stop taking the present access token, and perhaps the refresh token."""
    provider.access.clear()
    if for_good:
        provider.refresh.clear()
    return "expired"


print(url, flush=True)
app = server.sse_app() if "sse" in sys.argv else server.streamable_http_app()
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
