"""One agent behind a web API: each user has their own `deps`, conversations and approvals.

    MODEL=anthropic:NAME TOKENS='{"a-long-secret": "ACC-1"}' uvicorn app:app

Only the journal holds a conversation, so a request may reach any process, even after a restart.
"""

import json
import os
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from harness_host import HarnessAgent, Session, SetupError, tool

ACCOUNTS = json.loads(os.environ["TOKENS"])
PAYMENTS: dict[str, tuple[str, int]] = {}  # stands for a bank, which takes an idempotency key


@dataclass
class User:
    account: str

    def session(self, chat: int) -> str:
        return f"{self.account}/{chat}"


@tool(effects=["read"])
def spent(session: Session) -> int:
    """Return the cents that the user has paid."""
    return sum(cents for account, cents in PAYMENTS.values() if account == session.deps.account)


@tool(effects=["network"])
def pay(cents: int, session: Session) -> str:
    """Pay from the user's account."""
    PAYMENTS[session.call.key] = session.deps.account, cents
    return f"Paid {cents} cents from {session.deps.account}."


agent = HarnessAgent(
    os.environ["MODEL"], base_url=os.environ.get("BASE_URL"), tools=[spent, pay], store="sqlite:///journal.db"
)
app = FastAPI()


def signed_in(token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
    if token.credentials not in ACCOUNTS:
        raise HTTPException(401, "Unknown token.")
    return User(ACCOUNTS[token.credentials])


Me = Annotated[User, Depends(signed_in)]


@app.exception_handler(SetupError)
def refuse(request, error):
    """Such as a session that is busy, or that waits for a decision."""
    return JSONResponse({"detail": str(error)}, 409)


@app.post("/chats/{chat}")
async def say(chat: int, text: Annotated[str, Body(embed=True)], me: Me):
    return (await agent.arun(text, session=me.session(chat), deps=me)).to_dict()


@app.post("/chats/{chat}/requests/{id}")
async def decide(chat: int, id: str, choice: Annotated[Literal["approve", "deny"], Body(embed=True)], me: Me):
    if id not in [request.id for request in await agent.sessions.apending(me.session(chat))]:
        raise HTTPException(404, "You have no such request.")
    await agent.sessions.adecide(id, choice)
    return (await agent.aresume(me.session(chat), deps=me)).to_dict()
