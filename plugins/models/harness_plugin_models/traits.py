"""What families of models accept, by their names. A model that is not known here is sent what the user asked for."""

import re
from typing import NamedTuple

from harness_host import ModelOptions

_GPT_ALWAYS_THINKS = r"gpt-6-astra|gpt-6-1-sol|gpt-6-[2-9]|gpt-5(-\d)?-pro|gpt-5(-(mini|nano|codex|20\d\d.*))?$|^o\d"
_CLAUDE_ALWAYS_THINKS = r"claude-(fable|mythos|opus-5-[5-9]|sonnet-5-[6-9])"


class Traits(NamedTuple):
    """Of one model. Its name may have a gateway's or a cloud's prefix, and dots or dashes in its version."""

    name: str

    def _is(self, family: str) -> bool:
        return re.search(family, self.name.lower().rpartition("/")[2].replace(".", "-")) is not None

    @property
    def is_claude(self) -> bool:
        return self._is("claude")

    @property
    def is_gpt(self) -> bool:
        return self._is(r"^(gpt-\d|o\d)")

    @property
    def always_thinks(self) -> bool:
        return self._is(f"{_GPT_ALWAYS_THINKS}|{_CLAUDE_ALWAYS_THINKS}")

    @property
    def thinks_by_budget(self) -> bool:
        """Claude before 4.6, which has no adaptive thinking."""
        return self._is(r"claude-(3|\w+-4(-[0-5]\b|-20\d{6}|@|$))")

    @property
    def refuses_forced_calls(self) -> bool:
        return self._is(r"claude-((fable|mythos)-5-[1-9]|(opus|sonnet)-5-[5-9])")

    @property
    def chat_tools_need_reasoning_off(self) -> bool:
        return self._is(r"^gpt-(5-6|6)")

    def refuses_sampling(self, options: ModelOptions) -> bool:
        """GPT takes no temperature or top_p while it reasons."""
        effort = options.reasoning_effort
        return self.is_gpt and (effort != "none" if effort else self.always_thinks or self._is(r"^gpt-(5-[56]|6)"))

    def effort(self, options: ModelOptions) -> str | None:
        """The nearest level that the model has."""
        effort = options.reasoning_effort
        if effort == "minimal" and self._is(r"claude|^o\d|^gpt-(5-\d\b|6)"):
            return "low"
        if effort == "xhigh" and self._is(r"claude-\w+-4-6"):
            return "high"
        return effort

    def misfit(self, options: ModelOptions) -> str | None:
        """Why the service would refuse these options, and the remedy."""
        if options.reasoning_effort == "none" and self.always_thinks:
            return 'always reasons. Set model_options.reasoning_effort to "low", or leave it out.'
        if options.tool_choice not in (None, "auto", "none") and self.refuses_forced_calls:
            return (
                "cannot be forced to call a tool. Leave out model_options.tool_choice, and name the tool in the task."
            )
        return None
