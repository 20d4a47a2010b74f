"""A model behind HTTP. Each protocol says how to write a request and how to read the stream."""

import asyncio
import logging
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, Self

from harness_host import (
    Document,
    Host,
    Image,
    Message,
    ModelError,
    ModelOptions,
    ModelReply,
    ModelRequest,
    SetupError,
    ToolCall,
    ToolSpec,
    in_thread,
    to_json,
)
from harness_plugin_models import failures, schemas
from harness_plugin_models.catalog import Listing
from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.options import CheckedModel
from harness_plugin_models.reading import Reader, TooLarge
from harness_plugin_models.settings import Settings
from harness_plugin_models.traits import Traits
from harness_plugin_models.transcript import Item, Transcript
from harness_plugin_models.transport import Transport
from harness_plugin_models.windows import parameters_in, served_sizes

log = logging.getLogger("harness_host")

EMPTY = "(empty)"  # most services refuse a message with no content
_CONTINUE = Message("user", "Continue.")
_NO_IMAGE = "[An image is left out here, because this model's service did not accept it.]"
_NO_PDF = "[A PDF is left out here, because this model's service does not take one.]"
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_REFUSALS = (400, 402, 404, 413, 415, 422, 500)  # some servers refuse an image with the odd ones
# What a request can do without, and how a service says that it is the trouble.
_DISPENSABLE = {
    "images": r"image|\bvision|multi-?modal|mmproj|should be 'input text'|content.{0,40}string|request_too_large",
    "provider_data": r"bound to a different|signature|encrypted.content|thinking.{0,12}block|reasoning|srvtoolu_",
}
_OUTPUT_FORMAT = r"response_format|json_schema|output_config\.format|text\.format|output format|grammar|schema is too"


class RemoteModel(CheckedModel):
    """What the three protocols share: the connection, the window, the price, and the encoded history."""

    path: str
    history_field = "messages"
    reader: type[Reader]
    resumes_paused_replies = False

    def __init__(self, name: str, endpoint: Endpoint, settings: Settings, host: Host) -> None:
        self.provider, self.name = endpoint.provider, name
        self.endpoint, self.preset, self.settings, self._host = endpoint, endpoint.preset, settings, host
        self.spec, self.has_web_search = f"{self.provider}:{name}", self.preset.searches
        self.traits, self.parameters = Traits(name), parameters_in(name)
        self.headers = self.own_headers() | endpoint.headers
        self._needs_plain_names = self.preset.protocol == "messages" or self.traits.is_claude
        self._takes_output_schema = True
        self.is_self_hosted = self.preset.self_hosted
        self._revision = 0  # how often `adapt_to` has changed the requests, which it does for every session
        self._transport = Transport(endpoint, self.path, self.headers, settings)
        self._holds: defaultdict[asyncio.AbstractEventLoop, list[AsyncExitStack]] = defaultdict(list)
        self._listing = Listing(endpoint, name, is_hour_cache=settings.cache == "1h" and "claude" in name)
        self._window_is_settled = False
        self._lookups: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}
        self._warned: set[str] = set()

    def own_headers(self) -> dict[str, str]:
        """The headers that the protocol needs, besides the credential."""
        return {}

    def check(self, options: ModelOptions, has_tools: bool) -> None:
        if misfit := self.traits.misfit(options):
            raise SetupError(f"{self.spec} {misfit}")

    def fields(self, request: ModelRequest) -> Item:
        """All of the body but the history. Those that are `None` are left out."""
        raise NotImplementedError

    def opening(self, request: ModelRequest) -> list[Item]:
        """What comes before the history, in the same array."""
        return []

    def from_user(self, messages: Sequence[Message], ids: Mapping[str | None, str]) -> list[Item]:
        """Encode all that lies between two of the model's replies. `ids` has the service's id for each call."""
        raise NotImplementedError

    def from_model(self, message: Message, checksum: int) -> list[Item]:
        """Encode one reply. `checksum` is of all that comes before it."""
        raise NotImplementedError

    def turns(self, transcript: Transcript) -> list[bytes]:
        return transcript.turns

    def adapt_to(self, complaint: str) -> bool:
        """Drop or change a field that the server has just refused, and say whether there was one."""
        if not (self._takes_output_schema and re.search(_OUTPUT_FORMAT, complaint)):
            return False
        self._takes_output_schema = False  # the host's rule checks the answer anyway
        return True

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        async with AsyncExitStack() as hold:
            await hold.enter_async_context(self._transport.client())
            await self._transport.credentials.header()  # a token command that fails is a set-up fault
            if not (self._window_is_settled or self._host.settings.context_window):
                if loop not in self._lookups:  # sessions that start together share one
                    self._lookups[loop] = loop.create_task(self._find_window())
                    self._lookups[loop].add_done_callback(lambda _: self._lookups.pop(loop))
                await asyncio.shield(self._lookups[loop])
            self._holds[loop].append(hold.pop_all())
        return self

    async def __aexit__(self, *exception: object) -> None:
        loop = asyncio.get_running_loop()
        hold = self._holds[loop].pop()
        if not self._holds[loop]:
            del self._holds[loop]
        await hold.aclose()

    async def _find_window(self) -> None:
        is_asked = self.preset.self_hosted or not (self.endpoint.is_official or self.preset.domain)
        self._window_is_settled = not is_asked
        window, step = await self._served_window() if is_asked else None, 0
        if not window and self._listing.may_exist:
            window, step = await in_thread(self._listing.sizes, self._host.home)
        if not window and not is_asked and self.preset.name == "openrouter":  # it lists models that the tables lack
            window = await self._served_window()
        self.context_window, self.price_rises_above = window or self.context_window, step or None

    async def _served_window(self) -> int | None:
        with suppress(OSError):  # the first request will say what is wrong
            window, parameters = await served_sizes(self._transport, self.endpoint, self.name)
            self.parameters, self._window_is_settled = parameters or self.parameters, True
            self.is_self_hosted |= bool(parameters)  # only llama.cpp and Ollama tell it
            return window
        return None

    async def complete(self, request: ModelRequest) -> ModelReply:
        self._refuse_new_pdfs(request.messages)
        # The price tables load while the model thinks, and not before the request is on its way.
        loading = asyncio.get_running_loop().call_later(0.2, self._listing.load) if self._listing.may_exist else None
        try:
            reply, searches = await self._negotiate(request)
        finally:
            if loading:
                loading.cancel()
        if reply.usage.cost is None and self._listing.may_exist:
            cost = await self._listing.cost(reply.usage, searches, reply.model)
            return replace(reply, usage=replace(reply.usage, cost=cost))
        return reply

    def _refuse_new_pdfs(self, messages: Sequence[Message]) -> None:
        """An answer about a file that the model never saw would be made up. An earlier turn's PDF is only left out."""
        for message in () if self.preset.takes_pdfs else reversed(messages):
            if message.documents:
                problem = f"It takes no PDF, so it cannot read {message.documents[0].name}."
                raise failures.broken(
                    self.endpoint, f"{problem} Attach its text, or use another provider.", retry=False
                )
            if message.role == "assistant" or message.source == "task":
                return

    async def _negotiate(self, request: ModelRequest) -> tuple[ModelReply, int]:
        """A refused field, image or signature would fail every later request too, so try at once without it."""
        left_out: list[tuple[Message, str]] = []
        while True:
            revision = self._revision
            try:
                answered = await self._attempt(request)
            except ModelError as error:
                if error.failure.status not in _REFUSALS:
                    raise
                request.messages[0].cache.pop(self, None)
                complaint = f"{error.failure.code} {error.failure.message}".lower()
                if revision == self._revision and self.adapt_to(complaint):
                    self._revision += 1
                if revision != self._revision:
                    continue
                if suspects := self._suspects(request.messages, complaint):
                    for message, part in suspects:
                        message.cache[self.spec, part] = "refused"
                    left_out += suspects
                    continue
                for message, part in left_out:  # they were not the trouble after all
                    del message.cache[self.spec, part]
                raise
            if any(part == "images" for _, part in left_out):
                log.warning("%s refused the images, so the model has not seen them.", self.spec)
            return answered

    def _suspects(self, messages: Sequence[Message], complaint: str) -> list[tuple[Message, str]]:
        parts = [part for part, sign in _DISPENSABLE.items() if re.search(sign, complaint)]
        return [(m, part) for part in parts for m in messages if getattr(m, part) and (self.spec, part) not in m.cache]

    async def _attempt(self, request: ModelRequest) -> tuple[ModelReply, int]:
        """The reply, and the number of searches that went into it."""
        transcript, limit = self._transcript(request), request.limits.reply_bytes
        parts = [transcript.head, *self.turns(transcript), b"]}"]
        reader = self.reader(request, self.endpoint, {"model": self.spec, "after": transcript.checksum})
        try:
            await self._transport.stream(parts, limit, reader.take)
            if not reader.finish:
                raise failures.broken(self.endpoint, f"The stream from {self.endpoint} ended early.", retry=True)
            return self._with_real_names(reader.reply(), request), reader.searches
        except TooLarge:
            message = f"The reply is larger than {limit:,} bytes (limits.reply_bytes)."
            raise failures.broken(self.endpoint, message, retry=False) from None
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            message = f"{self.endpoint} sent a reply that does not follow its protocol ({error!r:.200})."
            raise failures.broken(self.endpoint, message, retry=None) from None

    def _with_real_names(self, reply: ModelReply, request: ModelRequest) -> ModelReply:
        if not (self._needs_plain_names and reply.message.calls):
            return reply
        calls = tuple(schemas.with_real_names(call, request.tools) for call in reply.message.calls)
        return replace(reply, message=replace(reply.message, calls=calls))

    def _transcript(self, request: ModelRequest) -> Transcript:
        messages = request.messages
        last = messages[-1]
        if last.role == "assistant" and not (self.resumes_paused_replies and self.own_data(last)):
            messages = [*messages, _CONTINUE]  # another model's paused reply
        terms = request.system, request.tools, request.options, request.purpose, request.output_schema, self._revision
        transcript: Transcript | None = messages[0].cache.get(self)
        if not (transcript and transcript.terms == terms and transcript.is_start_of(messages)):
            fields = {"model": self.name, "stream": True, **self.fields(request)}
            fields = {key: value for key, value in fields.items() if value is not None} | self.endpoint.own.extra_body
            opening = "".join(to_json(item) + "," for item in self.opening(request))
            head = f'{to_json(fields)[:-1]},"{self.history_field}":[{opening}'.encode()
            transcript = Transcript(terms, head, zlib.crc32(to_json([request.system, fields.get("tools")]).encode()))
            if request.purpose == "step":
                messages[0].cache[self] = transcript
        transcript.extend(messages, self._encode)
        return transcript

    def _encode(self, turn: Sequence[Message], checksum: int, before: Message | None) -> list[Item]:
        if turn[0].role == "assistant":
            return self.from_model(turn[0], checksum)
        return self.from_user(turn, {call.id: self.call_id(before, call) for call in before.calls} if before else {})

    def call_id(self, message: Message, call: ToolCall) -> str:
        """The id that this model gave the call, or else one that the service accepts."""
        return self.own_data(message, call).get("id") or self.acceptable_id(call.id)

    def acceptable_id(self, id: str) -> str:
        """The id, which may be another service's, in a form that this one takes."""
        return id

    def tools(self, request: ModelRequest) -> Sequence[ToolSpec]:
        """The request's tools, with parameter names that the service accepts."""
        return [*map(schemas.with_plain_names, request.tools)] if self._needs_plain_names else request.tools

    def arguments(self, call: ToolCall) -> Item:
        """The call's arguments, under the names that `tools` gave them."""
        if not self._needs_plain_names:
            return call.arguments
        return {schemas.plain_name(name): value for name, value in call.arguments.items()}

    def output_schema(self, request: ModelRequest) -> Item | None:
        """The answer's schema, if the service can enforce it."""
        return schemas.strict(request.output_schema) if self._takes_output_schema else None

    def own_data(self, message: Message, call: ToolCall | None = None) -> Item:
        """What this model left with the message, or with one of its calls. No other model can read it."""
        data = (call or message).provider_data or {}
        return data if data.get("model") == self.spec and (self.spec, "provider_data") not in message.cache else {}

    def content(self, message: Message) -> tuple[str, tuple[Image, ...], tuple[Document, ...]]:
        """What is sent of a user's message or a result. The model is told of what is left out."""
        text, images, documents = message.text, message.images, message.documents
        if images and (self.spec, "images") in message.cache:
            text, images = f"{text}\n{_NO_IMAGE}".lstrip(), ()
        if documents and not self.preset.takes_pdfs:
            text, documents = f"{text}\n{_NO_PDF}".lstrip(), ()
        return text if text.strip() else EMPTY, images, documents

    def searches(self, request: ModelRequest) -> bool:
        return self.settings.web_search and self.has_web_search and request.purpose == "step"

    def options(self, request: ModelRequest, *names: str, unknown: Sequence[str] = ()) -> Item:
        """The options that keep their names on the wire. The user hears once of those that have no place there."""
        if self.traits.refuses_sampling(request.options):
            unknown = [*unknown, *(name for name in names if name in ("temperature", "top_p"))]
        for name in unknown:
            if getattr(request.options, name) is not None and name not in self._warned:
                self._warned.add(name)
                log.warning("model_options.%s is not sent: %s does not take it.", name, self.spec)
        return {name: getattr(request.options, name) for name in names if name not in unknown}


def call_name(call: ToolCall) -> str:
    """A name that the model made up must not spoil later requests."""
    return _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed"


def data_url(file: Image | Document) -> str:
    """The file inside a URL, as OpenAI's protocols take it."""
    return f"data:{file.media_type};base64,{file.base64}"


def forced_tool(request: ModelRequest) -> Any:
    """The name of the tool that the model must call, if there is one."""
    choice = request.options.tool_choice
    return None if choice in (None, "auto", "none", "required") else choice
