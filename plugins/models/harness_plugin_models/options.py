"""Refuses at set-up the options that a model's service would refuse at every request."""

from harness_host import BoundAgent, Middleware, Model, ModelOptions, Session


class CheckedModel(Model):
    """A model that knows which options it takes. Importing this class does not load the HTTP client."""

    def check(self, options: ModelOptions, has_tools: bool) -> None:
        """Raise `SetupError`, with the remedy, for options that the service would refuse."""
        raise NotImplementedError


def check_options(session: Session, bound: BoundAgent, model: Model | None) -> None:
    """Raise `SetupError` if the model would refuse the agent's options."""
    if isinstance(model, CheckedModel):
        model.check(bound.agent.model_options or session.host.settings.model_options, has_tools=bool(bound.tools))


class OptionsCheck(Middleware):
    """Checks each agent's options against its model."""

    name = "model_options"

    def open(self, session: Session) -> None:
        for each in session.agents:
            check_options(session, each, each.model)
