"""A model behind HTTP. Each protocol says how to write a request and how to read the stream."""

import asyncio
import logging
import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from harness_host import Host, Image, Message, Model, ModelError, ModelReply, ModelRequest, ToolCall, in_thread, to_json
from harness_plugin_models import failures
from harness_plugin_models.catalog import Listing
from harness_plugin_models.connections import Pool
from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.reading import Reader
from harness_plugin_models.settings import Settings
from harness_plugin_models.transcript import Item, Transcript
from harness_plugin_models.transport import TooLarge, Transport
from harness_plugin_models.windows import served_window

log = logging.getLogger("harness_host")

EMPTY = "(empty)"  # most services refuse a message with no content
_CONTINUE = Message("user", "Continue.")
_NO_IMAGE = "[An image is left out here, because this model's service did not accept it.]"
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_REFUSALS = (400, 404, 413, 415, 422, 500)  # some servers refuse an image with the odd ones
# What a request can do without, and how a service says that it is the trouble.
_DISPENSABLE = {
    "images": r"image|\bvision|multi-?modal|mmproj|should be 'input text'|content.{0,40}string|request_too_large",
    "provider_data": r"bound to a different|signature|encrypted.content|thinking.{0,12}block|reasoning",
}


class RemoteModel(Model):
    path: str
    history_field = "messages"
    reader: type[Reader]
    resumes_paused_replies = False

    def __init__(self, name: str, endpoint: Endpoint, settings: Settings, host: Host) -> None:
        self.provider, self.name = endpoint.provider, name
        self.endpoint, self.preset, self.settings, self._host = endpoint, endpoint.preset, settings, host
        self.spec, self.has_web_search = f"{self.provider}:{name}", self.preset.searches
        self.headers = self.own_headers() | endpoint.headers
        self._transport = Transport(endpoint, self.path, self.headers, settings)
        self._listing = Listing(endpoint, name, is_hour_cache=settings.cache == "1h" and "claude" in name)
        self._window_is_settled = False
        self._lookups: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}
        self._warned: set[str] = set()

    def own_headers(self) -> dict[str, str]:
        name, prefix = ("api-key", "") if self.preset.prices == "azure" else ("authorization", "Bearer ")
        return {name: prefix + self.endpoint.key} if self.endpoint.key else {}

    def fields(self, request: ModelRequest) -> Item:
        """All of the body but the history. Those that are `None` are left out."""
        raise NotImplementedError

    def opening(self, request: ModelRequest) -> list[Item]:
        """What comes before the history, in the same array."""
        return []

    def from_user(self, messages: Sequence[Message]) -> list[Item]:
        """Encode all that lies between two of the model's replies."""
        raise NotImplementedError

    def from_model(self, message: Message, checksum: int) -> list[Item]:
        raise NotImplementedError

    def turns(self, transcript: Transcript) -> list[bytes]:
        return transcript.turns

    def give_way(self, complaint: str) -> bool:
        """Drop or change a field that the server has just refused, and say whether there was one."""
        return False

    async def __aenter__(self) -> Self:
        Pool.hold()
        try:
            if not (self._window_is_settled or self._host.settings.context_window):
                loop = asyncio.get_running_loop()
                if loop not in self._lookups:  # sessions that start together share one
                    self._lookups[loop] = loop.create_task(self._find_window())
                    self._lookups[loop].add_done_callback(lambda _: self._lookups.pop(loop))
                await asyncio.shield(self._lookups[loop])
        except BaseException:
            await Pool.release()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await Pool.release()

    async def _find_window(self) -> None:
        window = None
        if self.preset.self_hosted or not self.endpoint.is_official:
            with suppress(OSError):  # the first request will say what is wrong
                window = await served_window(self._transport, self.endpoint, self.name)
                self._window_is_settled = True
        else:
            self._window_is_settled = True
        if not window and self._listing.may_exist:
            window = await in_thread(self._listing.window, self._host.home)
        self.context_window = window or self.context_window

    async def complete(self, request: ModelRequest) -> ModelReply:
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

    async def _negotiate(self, request: ModelRequest) -> tuple[ModelReply, int]:
        """A refused field, image or signature would fail every later request too, so try at once without it."""
        left_out: list[tuple[Message, str]] = []
        while True:
            try:
                return await self._attempt(request)
            except ModelError as error:
                if error.failure.status not in _REFUSALS:
                    raise
                request.messages[0].cache.pop(self, None)
                complaint = f"{error.failure.code} {error.failure.message}".lower()
                if self.give_way(complaint):
                    continue
                if suspects := self._suspects(request.messages, complaint):
                    for message, part in suspects:
                        message.cache[self.spec, part] = "refused"
                    left_out += suspects
                    continue
                for message, part in left_out:  # they were not the trouble after all
                    del message.cache[self.spec, part]
                raise

    def _suspects(self, messages: Sequence[Message], complaint: str) -> list[tuple[Message, str]]:
        parts = [part for part, sign in _DISPENSABLE.items() if re.search(sign, complaint)]
        return [(m, part) for part in parts for m in messages if getattr(m, part) and (self.spec, part) not in m.cache]

    async def _attempt(self, request: ModelRequest) -> tuple[ModelReply, int]:
        """The reply, and the number of searches that went into it."""
        transcript, limit = self._transcript(request), request.limits.reply_bytes
        body = [transcript.head, *self.turns(transcript), b"]}"]
        reader = self.reader(request, self.endpoint, {"model": self.spec, "after": transcript.checksum})
        try:
            await self._transport.stream(body, limit, reader.take)
            if not reader.finish:
                raise failures.broken(self.endpoint, f"The stream from {self.endpoint} ended early.", retry=True)
            return reader.reply(), reader.searches
        except TooLarge:
            message = f"The reply is larger than {limit:,} bytes (limits.reply_bytes)."
            raise failures.broken(self.endpoint, message, retry=False) from None
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            message = f"{self.endpoint} sent a reply that does not follow its protocol ({error!r:.200})."
            raise failures.broken(self.endpoint, message, retry=None) from None

    def _transcript(self, request: ModelRequest) -> Transcript:
        messages = request.messages
        last = messages[-1]
        if last.role == "assistant" and not (self.resumes_paused_replies and self.own_data(last)):
            messages = [*messages, _CONTINUE]  # another model's paused reply
        terms = request.system, request.tools, request.options, request.purpose
        transcript: Transcript | None = messages[0].cache.get(self)
        if not (transcript and transcript.terms == terms and transcript.is_start_of(messages)):
            fields = {key: value for key, value in self.fields(request).items() if value is not None}
            fields = {"model": self.name, "stream": True, **fields, **self.endpoint.extra_body}
            opening = "".join(to_json(item) + "," for item in self.opening(request))
            head = f'{to_json(fields)[:-1]},"{self.history_field}":[{opening}'.encode()
            transcript = Transcript(terms, head, zlib.crc32(to_json([request.system, fields.get("tools")]).encode()))
            if request.purpose == "step":
                messages[0].cache[self] = transcript
        transcript.extend(messages, self._encode)
        return transcript

    def _encode(self, turn: Sequence[Message], checksum: int) -> list[Item]:
        return self.from_model(turn[0], checksum) if turn[0].role == "assistant" else self.from_user(turn)

    def own_data(self, message: Message, call: ToolCall | None = None) -> Item:
        """What this model left with the message, or with one of its calls. No other model can read it."""
        data = (call or message).provider_data or {}
        return data if data.get("model") == self.spec and (self.spec, "provider_data") not in message.cache else {}

    def content(self, message: Message) -> tuple[str, tuple[Image, ...]]:
        if message.images and (self.spec, "images") in message.cache:
            return f"{message.text}\n{_NO_IMAGE}".lstrip(), ()
        return message.text if message.text.strip() else EMPTY, message.images

    def searches(self, request: ModelRequest) -> bool:
        return self.settings.web_search and self.has_web_search and request.purpose == "step"

    def options(self, request: ModelRequest, *names: str, unknown: Iterable[str] = ()) -> Item:
        """The options that keep their names on the wire. The user hears once of those that have no place there."""
        for name in unknown:
            if getattr(request.options, name) is not None and name not in self._warned:
                self._warned.add(name)
                log.warning("model_options.%s is not sent: %s does not take it.", name, self.provider)
        return {name: getattr(request.options, name) for name in names}


def call_name(call: ToolCall) -> str:
    """A name that the model made up must not spoil later requests."""
    return _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed"


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def forced_tool(request: ModelRequest) -> Any:
    choice = request.options.tool_choice
    return None if choice in (None, "auto", "none", "required") else choice
