"""The groups of options that the loop reads."""

from typing import Literal

from pydantic import Field

from harness_host.core.spec.options import Options


class LoopConfig(Options):
    """How the loop counts, retries and stops: the `[loop]` table of the settings."""

    max_steps: int = Field(default=250, ge=1, description="Decisions in one turn, those of child agents included.")
    consecutive_failures_limit: int = Field(default=3, ge=1, description="Failed steps in a row that stop a run.")
    loop_detection_threshold: int = Field(default=5, ge=2, description="Identical repeats that count as a loop.")
    max_corrections: int = Field(
        default=3, ge=0, description="Times that one failure is sent back before the run fails."
    )
    max_retries: int = Field(default=3, ge=0, description="Retries of a transient failure.")
    base_delay: float = Field(default=1.0, ge=0, description="Seconds before the first retry; each later wait doubles.")
    max_delay: float = Field(default=30.0, ge=0, description="The longest backoff, in seconds.")
    jitter_factor: float = Field(default=0.1, ge=0, le=1, description="The share by which a backoff varies at random.")
    hitl_timeout_seconds: float | None = Field(
        default=None, gt=0, description="An unanswered request aborts after this."
    )
    enable_terminator: bool = Field(
        default=True, description="Apply termination conditions. The step cap always holds."
    )
    enable_smart_retry: bool = Field(default=True, description="Retry failures of tools and models.")
    enable_loop_state: bool = Field(default=True, description="Keep attempts, and use them in corrections.")
    enable_hitl: bool = Field(default=True, description="Ask humans. When off, whatever needs one is refused.")
    enable_plan_agent: bool = Field(default=False, description="Make model-driven agents plan first.")
    require_verified: bool = Field(default=False, description="Fail a run whose outcome no rule has verified.")


class Limits(Options):
    """The largest sizes, counts and times that the host accepts: the `[limits]` table of the settings."""

    message_bytes: int = Field(default=1_000_000, ge=1, description="A task or a message.")
    attachment_bytes: int = Field(default=20_000_000, ge=1, description="An attached image or PDF.")
    skill_bytes: int = Field(default=1_000_000, ge=1, description="A SKILL.md.")
    config_bytes: int = Field(
        default=1_000_000, ge=1, description="A settings or flow file, as set by the sources before it."
    )
    reply_bytes: int = Field(default=16_000_000, ge=1, description="One model reply.")
    reply_depth: int = Field(default=100, ge=1, le=200, description="Nesting in a call's arguments.")
    reply_calls: int = Field(default=256, ge=1, description="Calls in one reply.")
    result_characters: int = Field(default=16_000, ge=200, description="A tool result as the model sees it.")
    stored_characters: int = Field(default=10_000_000, ge=200, description="A tool result as the journal keeps it.")
    tool_seconds: float = Field(default=120, gt=0, description="A tool call or a rule that sets no timeout of its own.")
    retry_after_seconds: float = Field(default=120, ge=0, description="The longest Retry-After that is waited for.")
    model_retry_seconds: float = Field(
        default=300, ge=0, description="How long a model's transient failures are retried, past `loop.max_retries`."
    )
    parallel_calls: int = Field(default=16, ge=1, description="Calls of one step that run at once.")
    children: int = Field(default=8, ge=1, description="Child agents running at once, under one root.")
    child_depth: int = Field(default=2, ge=0, description="Generations of child agents.")


class ModelOptions(Options):
    """Sent with every request, by the providers that know them. Unset ones are left to the service."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    max_output_tokens: int | None = Field(default=None, ge=1)
    stop: tuple[str, ...] | None = None
    seed: int | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    reasoning_output: Literal["none", "summary", "full"] | None = None
    tool_choice: str | None = Field(default=None, description="auto, none, required or a tool's name; see the docs.")
    parallel_calls: bool | None = None
