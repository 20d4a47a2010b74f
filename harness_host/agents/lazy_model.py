"""A model for a session that may never call one."""

from dataclasses import replace

from harness_host.core.spec.host import HostView
from harness_host.core.spec.messages import Model, ModelReply, ModelRequest


class LazyModel(Model):
    """The settings' model, chosen and started only for a call. The settings may name none, and a local one is slow."""

    def __init__(self, host: HostView) -> None:
        self._host = host

    async def complete(self, request: ModelRequest) -> ModelReply:
        async with self._host.model() as model:
            return await model.complete(replace(request, model=model))
