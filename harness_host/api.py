"""The public names. Import them from `harness_host`; everything else in the package may change."""

from importlib import import_module
from typing import TYPE_CHECKING

from harness_host.agents.harness import HarnessAgent
from harness_host.agents.react import PlanAgent, ReActAgent
from harness_host.agents.steps import Step
from harness_host.core.journal.history import SessionHistory
from harness_host.core.journal.memory import MemoryStore
from harness_host.core.journal.state import ReplayedState
from harness_host.core.loop.checking import counts_as_verified
from harness_host.core.loop.retry import SmartRetry
from harness_host.core.loop.run import RunSetup
from harness_host.core.loop.terminator import Terminator
from harness_host.core.plugins.credentials import SECRET_MASK, mask_secrets, own_secrets, secrets_in
from harness_host.core.plugins.host import Host
from harness_host.core.plugins.loader import Plugin
from harness_host.core.plugins.settings import read_config
from harness_host.core.sessions.client import SessionClient
from harness_host.core.sessions.runner import Runner
from harness_host.core.sessions.stream import Stream
from harness_host.core.sessions.turns import OpenSession
from harness_host.core.spec import events
from harness_host.core.spec.attachments import Attachment
from harness_host.core.spec.calls import AttemptRecord, CallRecord, Outcome, Strategy
from harness_host.core.spec.checks import Check, rule
from harness_host.core.spec.conditions import Stop, TerminationCondition, termination
from harness_host.core.spec.config import Limits, LoopConfig, ModelOptions
from harness_host.core.spec.endings import TermReason
from harness_host.core.spec.errors import (
    HarnessError,
    NoSuchSession,
    OutcomeUnknown,
    SessionBusy,
    SessionWaiting,
    SetupError,
    StaleOwner,
    StoreError,
    ToolError,
    TransientError,
    refuse_unknown,
)
from harness_host.core.spec.events import FORMAT, Event, EventType
from harness_host.core.spec.extensions import Diagnostic, Middleware, Observer, Service, StoreProvider
from harness_host.core.spec.failures import ErrorCategory, Failure, ModelError, RetryClassifier, retry_classifier
from harness_host.core.spec.history import History, PastCall
from harness_host.core.spec.hooks import hookimpl, hookspec
from harness_host.core.spec.host import HostView, Layer
from harness_host.core.spec.humans import DeadLetter, Decision, HITLRequest
from harness_host.core.spec.keys import Key
from harness_host.core.spec.messages import (
    Document,
    Image,
    Message,
    Model,
    ModelProvider,
    ModelReply,
    ModelRequest,
    ToolCall,
    ToolSpec,
    Usage,
    unpaired,
)
from harness_host.core.spec.moves import PlannedCall
from harness_host.core.spec.options import Flag, Options
from harness_host.core.spec.result import OrchestrationResult
from harness_host.core.spec.rules import Ask, Fail, Finding, Pass, Rule, RuleSource, Unchecked, Verdict, Warn
from harness_host.core.spec.session import BaseAgent, BoundAgent, Child, Command, ContextProvider, Session
from harness_host.core.spec.state import LoopState
from harness_host.core.spec.store import Lease, SessionInfo, Store, this_process
from harness_host.core.spec.tools import EFFECTS, Action, Tool, ToolAdapter, ToolRegistry, ToolResult, tool
from harness_host.core.spec.workspace import (
    CHANGES,
    EXECUTOR,
    FILES,
    PATH_LIMITS,
    SECRET_FILES,
    Change,
    ChangeLog,
    CommandResult,
    Executor,
    FileStore,
    PathLimits,
    is_secret_file,
    repository_of,
)
from harness_host.core.util.calling import resolved, run_sync
from harness_host.core.util.diffs import diff_hunks, shared_ends
from harness_host.core.util.globs import Globs
from harness_host.core.util.private_keys import private_key_spans
from harness_host.core.util.spelling import near_miss, suggest
from harness_host.core.util.text import (
    as_text,
    counted,
    digest,
    from_json,
    head_and_tail,
    json_values,
    page_of,
    printable,
    shorten,
    to_json,
)
from harness_host.core.util.threads import in_thread
from harness_host.core.verifier import RuleEngine, Verifier

if TYPE_CHECKING:
    from harness_host.agents.lazy_model import LazyModel
    from harness_host.agents.orchestrator import Orchestrator
    from harness_host.agents.pipeline import Agent
    from harness_host.agents.planning import PlanStep
    from harness_host.agents.profile import Profile
    from harness_host.agents.text_model import TextModel
    from harness_host.core.journal.story import Story, StoryEntry
    from harness_host.stores.sqlite import SQLiteStore
    from harness_host.stores.urls import HITLManager, open_store
else:
    _ON_FIRST_USE = {  # an embedded agent starts without these
        "Agent": "agents.pipeline",
        "HITLManager": "stores.urls",
        "LazyModel": "agents.lazy_model",
        "Orchestrator": "agents.orchestrator",
        "PlanStep": "agents.planning",
        "Profile": "agents.profile",
        "SQLiteStore": "stores.sqlite",
        "Story": "core.journal.story",
        "StoryEntry": "core.journal.story",
        "TextModel": "agents.text_model",
        "open_store": "stores.urls",
    }

    def __getattr__(name):
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"harness_host.{_ON_FIRST_USE[name]}"), name)


__all__ = [
    "CHANGES",
    "EFFECTS",
    "EXECUTOR",
    "FILES",
    "FORMAT",
    "PATH_LIMITS",
    "SECRET_FILES",
    "SECRET_MASK",
    "Action",
    "Agent",
    "Ask",
    "Attachment",
    "AttemptRecord",
    "BaseAgent",
    "BoundAgent",
    "CallRecord",
    "Change",
    "ChangeLog",
    "Check",
    "Child",
    "Command",
    "CommandResult",
    "ContextProvider",
    "DeadLetter",
    "Decision",
    "Diagnostic",
    "Document",
    "ErrorCategory",
    "Event",
    "EventType",
    "Executor",
    "Fail",
    "Failure",
    "FileStore",
    "Finding",
    "Flag",
    "Globs",
    "HITLManager",
    "HITLRequest",
    "HarnessAgent",
    "HarnessError",
    "History",
    "Host",
    "HostView",
    "Image",
    "Key",
    "Layer",
    "LazyModel",
    "Lease",
    "Limits",
    "LoopConfig",
    "LoopState",
    "MemoryStore",
    "Message",
    "Middleware",
    "Model",
    "ModelError",
    "ModelOptions",
    "ModelProvider",
    "ModelReply",
    "ModelRequest",
    "NoSuchSession",
    "Observer",
    "OpenSession",
    "Options",
    "OrchestrationResult",
    "Orchestrator",
    "Outcome",
    "OutcomeUnknown",
    "Pass",
    "PastCall",
    "PathLimits",
    "PlanAgent",
    "PlanStep",
    "PlannedCall",
    "Plugin",
    "Profile",
    "ReActAgent",
    "ReplayedState",
    "RetryClassifier",
    "Rule",
    "RuleEngine",
    "RuleSource",
    "RunSetup",
    "Runner",
    "SQLiteStore",
    "Service",
    "Session",
    "SessionBusy",
    "SessionClient",
    "SessionHistory",
    "SessionInfo",
    "SessionWaiting",
    "SetupError",
    "SmartRetry",
    "StaleOwner",
    "Step",
    "Stop",
    "Store",
    "StoreError",
    "StoreProvider",
    "Story",
    "StoryEntry",
    "Strategy",
    "Stream",
    "TermReason",
    "TerminationCondition",
    "Terminator",
    "TextModel",
    "Tool",
    "ToolAdapter",
    "ToolCall",
    "ToolError",
    "ToolRegistry",
    "ToolResult",
    "ToolSpec",
    "TransientError",
    "Unchecked",
    "Usage",
    "Verdict",
    "Verifier",
    "Warn",
    "as_text",
    "counted",
    "counts_as_verified",
    "diff_hunks",
    "digest",
    "events",
    "from_json",
    "head_and_tail",
    "hookimpl",
    "hookspec",
    "in_thread",
    "is_secret_file",
    "json_values",
    "mask_secrets",
    "near_miss",
    "open_store",
    "own_secrets",
    "page_of",
    "printable",
    "private_key_spans",
    "read_config",
    "refuse_unknown",
    "repository_of",
    "resolved",
    "retry_classifier",
    "rule",
    "run_sync",
    "secrets_in",
    "shared_ends",
    "shorten",
    "suggest",
    "termination",
    "this_process",
    "to_json",
    "tool",
    "unpaired",
]
