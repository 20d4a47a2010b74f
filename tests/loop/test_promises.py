"""Promises 1, 2 and 4, over seeded mixtures of replies, faults, denials, cancels and lost writes."""

import asyncio
import random
from collections import Counter

import pytest

from harness_host import (
    Ask,
    ContextProvider,
    Fail,
    Failure,
    HITLManager,
    Lease,
    MemoryStore,
    Message,
    ModelReply,
    OrchestrationResult,
    ReplayedState,
    Session,
    StoreError,
    ToolCall,
    TransientError,
    rule,
    tool,
    unpaired,
)
from harness_host.testing import ScriptedModel, call


class FailingLease(Lease):
    """After one lost write the run can store nothing more, which is how a kill looks to the journal."""

    def __init__(self, lease, world):
        self.lease, self.world = lease, world

    async def append(self, events, *, sync=False):
        self.world.maybe_cancel()
        await asyncio.sleep(0)
        if self.world.chance(0.03):
            raise StoreError("The disk is full.")
        await self.lease.append(events)

    async def release(self):
        await self.lease.release()


class FailingStore(MemoryStore):
    def __init__(self, world):
        super().__init__()
        self.world = world

    async def acquire(self, session):
        return FailingLease(await super().acquire(session), self.world)


class World(ContextProvider):
    name = "world"

    def __init__(self, seed):
        self.random, self.run = random.Random(seed), None
        self.effects, self.repeats_allowed, self.denied = Counter(), Counter(), set()

    def chance(self, probability):
        return self.random.random() < probability

    def maybe_cancel(self):
        if self.chance(0.02):
            self.run.cancel()

    def note(self, session):
        return f"The weather is {self.random.choice(['fair', 'fair', 'foul'])}."

    def tools(self, session):
        @tool(effects=["write"])
        async def send(n: int, session: Session):
            assert session.call.id not in self.denied
            if self.chance(0.1):
                raise TransientError("Busy.")
            self.effects[session.call.key] += 1
            return await look(n)

        @tool(effects=["read"])
        async def look(n: int):
            self.maybe_cancel()
            await asyncio.sleep(0)
            if self.chance(0.15):
                raise self.random.choice([TimeoutError(), KeyError("n"), ConnectionResetError()])
            return self.random.choice(["good"] * 5 + ["bad"])

        return [send, look]

    def rules(self, session):
        @rule(on="tool_call", tools=["send"])
        async def sign_off(check):
            return {0: Ask("Send?"), 1: Fail("Not that one.")}.get(check.value["n"])

        @rule(on="tool_result")
        async def good_result(check):
            return check.value == "good"

        @rule(on="answer")
        async def good_answer(check):
            return Ask("Fine?") if check.value == "unsure" else check.value == "good"

        return [sign_off, good_result, good_answer]

    def reply(self, request):
        self.maybe_cancel()
        names = self.random.choices(["send", "look", "nothing"], [5, 5, 1], k=self.random.randint(1, 3))
        calls = [call(name, n=self.random.choice([0, 1, 2, 3, "x"])) for name in names]
        cut = ModelReply(Message("assistant", calls=(ToolCall.parse("send", '{"n'),)), stop="length")
        faults = [Failure(status=503), Failure(status=400), cut, ""]
        return self.random.choice([*[calls] * 12, *faults, "good", "good", "bad", "unsure"])

    def decide(self, request):
        choice = self.random.choice(["approve", "approve", "deny"])
        if choice == "deny":
            self.denied.add(request.call)
        return choice


async def live(harness, world):
    model = ScriptedModel(iter(lambda: world.reply, None))
    store = FailingStore(world)

    async def sometimes_at_hand(request):
        return world.decide(request) if world.chance(0.5) else None

    agent = harness.agent(model, providers=[world], store=store, on_need_human=sometimes_at_hand)
    client, results = HITLManager(store, host=agent.host), []
    for _ in range(25):
        for request in await client.apending():
            await client.adecide(request.id, world.decide(request))
        status = (await client.aresult("s")).status if await store.read("s") else None
        goes_on = status == "waiting" or (status == "interrupted" and world.chance(0.7))
        world.run = asyncio.create_task(agent.aresume("s") if goes_on else agent.arun("Go.", session="s"))
        await asyncio.wait([world.run])
        if not world.run.cancelled() and not isinstance(world.run.exception(), StoreError):
            results.append(world.run.result())
            assert (await client.aresult("s")).to_dict() == results[-1].to_dict()
    return model, results, await store.read("s")


@pytest.mark.parametrize("seed", [*range(40), 131])
def test_promises(harness, seed):
    world = World(seed)
    model, results, events = asyncio.run(live(harness.use("retry", "termination"), world))

    assert "plugin_error" not in {result.reason for result in results}
    for result in filter(lambda result: result.success, results):
        assert result.answer in ("good", "unsure")
        for name in ("send", "look"):
            data = [each["data"] for each in result.trace if each["tool"] == name and each["data"]]
            assert data[-1:] != ["bad"]

    state = ReplayedState.replay(events)
    for request in state.requests.values():
        if request.rule == "outcome_unknown" and state.decisions.get(request.id, None) is not None:
            world.repeats_allowed[state.all_calls[request.call].key] += state.decisions[request.id].approved
    assert all(times <= 1 + world.repeats_allowed[key] for key, times in world.effects.items())
    assert set(Counter(event.data["id"] for event in state.events["call_finished"]).values()) <= {1}
    assert OrchestrationResult.of(state).status != "completed" or not state.open_calls

    assert not any(unpaired(request.messages) for request in model.requests)
    model.assert_prefix_stable()
