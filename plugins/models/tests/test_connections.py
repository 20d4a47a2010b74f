"""HTTP/1.1 itself: framing, early and odd answers, and connections that are used again."""

import random

import pytest

from harness_host import ModelError

HEAD = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
CHUNKED = f"{HEAD}Transfer-Encoding: chunked\r\n\r\n"
EVENT = 'data: {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}\n\n'
CHUNKS = f"{len(EVENT):x};note=1\r\n{EVENT}\r\ne\r\ndata: [DONE]\n\n\r\n"
NO_RETRIES = {"loop": {"max_retries": 0}, "context_window": 9000}


def raw(*pieces, closes=True):
    def send(handler):
        handler.close_connection = closes
        for piece in pieces:
            handler.wfile.write(piece.encode())

    return send


@pytest.mark.parametrize(
    "response",
    [
        f"{CHUNKED}{CHUNKS}0\r\nX-Trailer: 1\r\n\r\n",
        f"{HEAD}content-LENGTH: {len(EVENT)}\r\n\r\n{EVENT}",
        f"{HEAD.replace('1.1', '1.0')}\r\n{EVENT}",
        f"HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\n\r\n{HEAD}\r\n{EVENT}",
    ],
    ids=["chunked", "counted", "until closed", "after a 1xx"],
)
def test_each_framing_however_it_is_cut(wire, response):
    for seed in range(5):
        cuts = sorted(random.Random(seed).sample(range(1, len(response)), seed * 8))
        pieces = (response[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))

        assert wire.ask("vllm", raw(*pieces)).reply.message.text == "Hi."


@pytest.mark.parametrize(
    "response",
    [
        "",
        HEAD,
        f"{HEAD}Content-Length: 999\r\n\r\n{EVENT}",
        f"{CHUNKED}{len(EVENT):x}\r\n{EVENT}\r\n",
        f"{CHUNKED}zz\r\n",
        "SSH-2.0-OpenSSH\r\n",
        pytest.param(f"{HEAD}X-Endless: {'x' * 3_000_000}", id="endless header"),
    ],
)
def test_a_broken_response_is_a_passing_failure(wire, response):
    with pytest.raises(ModelError, match="broke") as raised:
        wire.ask("vllm", raw(response))

    assert raised.value.failure.should_retry


def two_steps(wire, first, *rest):
    """The first reply is empty, so a second request follows at once."""
    service = wire.serve(first, *rest, wire.says("vllm", "Second."))
    assert wire.agent("vllm", service, settings=NO_RETRIES).run("Hi.").answer == "Second."
    return [request.peer for request in service.requests]


EMPTY = f"{CHUNKED}{CHUNKS.replace('Hi.', '   ')}"


def test_a_chunked_stream_leaves_its_connection_for_the_next_step(wire):
    first, second = two_steps(wire, raw(f"{EMPTY}0\r\n\r\n", closes=False))

    assert first == second


def test_an_unfinished_connection_is_not_used_again(wire):
    first, second = two_steps(wire, raw(EMPTY, closes=False))

    assert first != second


def test_a_long_request_arrives_whole_and_leaves_its_connection_for_the_next(wire):
    task = " ".join(map(str, range(120_000)))
    service = wire.serve(raw(f"{EMPTY}0\r\n\r\n", closes=False), wire.says("vllm", "Second."))

    assert wire.agent("vllm", service, settings={"context_window": 1_000_000}).run(task).answer == "Second."
    first, second = service.requests
    assert first.peer == second.peer
    assert all({"role": "user", "content": task} in each.body["messages"] for each in (first, second))
