"""The public names. Import them from `harness_host`; everything else in the package may change."""

from harness_host.agents.harness import HarnessAgent
from harness_host.agents.pipeline import Agent, Step
from harness_host.agents.planning import PlanStep
from harness_host.agents.react import PlanAgent, ReActAgent
from harness_host.agents.runner import Orchestrator, Runner
from harness_host.agents.stream import Stream
from harness_host.agents.text_model import TextModel
from harness_host.journal.calls import AttemptRecord, CallRecord, Outcome, Strategy
from harness_host.journal.result import OrchestrationResult
from harness_host.journal.sqlite import SQLiteStore
from harness_host.journal.state import LoopState
from harness_host.journal.store import Lease, MemoryStore, SessionInfo, Store, this_process
from harness_host.loop.agent import BaseAgent
from harness_host.loop.children import Child
from harness_host.loop.desk import HITLManager, open_store
from harness_host.loop.retry import SmartRetry
from harness_host.loop.rules import RuleEngine
from harness_host.loop.session import Session
from harness_host.loop.terminator import Terminator
from harness_host.loop.turns import OpenSession
from harness_host.plugins.hookspecs import hookimpl
from harness_host.plugins.host import Host
from harness_host.plugins.loader import Plugin
from harness_host.plugins.settings import Layer, read_config
from harness_host.records.calling import resolved, run_sync
from harness_host.records.conditions import Stop, TerminationCondition, TermReason, termination
from harness_host.records.config import Flag, Limits, LoopConfig, ModelOptions, Options
from harness_host.records.errors import (
    HarnessError,
    SessionBusy,
    SessionWaiting,
    SetupError,
    StaleOwner,
    StoreError,
    ToolError,
    TransientError,
    suggest,
)
from harness_host.records.events import FORMAT, DeadLetter, Decision, Event, HITLRequest
from harness_host.records.extensions import (
    Command,
    ContextProvider,
    Diagnostic,
    Middleware,
    Observer,
    Service,
    StoreProvider,
)
from harness_host.records.failures import ErrorCategory, Failure, ModelError, RetryClassifier, retry_classifier
from harness_host.records.messages import (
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
from harness_host.records.rules import Ask, Check, Fail, Finding, Pass, Rule, Unchecked, Verdict, Warn, rule
from harness_host.records.text import as_text, digest, from_json, json_values, printable, shorten, to_json
from harness_host.records.threads import in_thread
from harness_host.records.tools import EFFECTS, Action, Tool, ToolRegistry, ToolResult, tool
from harness_host.records.workspace import SECRET_FILES, CommandResult, Executor, FileStore, is_secret_file

__all__ = [
    "EFFECTS",
    "FORMAT",
    "SECRET_FILES",
    "Action",
    "Agent",
    "Ask",
    "AttemptRecord",
    "BaseAgent",
    "CallRecord",
    "Check",
    "Child",
    "Command",
    "CommandResult",
    "ContextProvider",
    "DeadLetter",
    "Decision",
    "Diagnostic",
    "ErrorCategory",
    "Event",
    "Executor",
    "Fail",
    "Failure",
    "FileStore",
    "Finding",
    "Flag",
    "HITLManager",
    "HITLRequest",
    "HarnessAgent",
    "HarnessError",
    "Host",
    "Image",
    "Layer",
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
    "Observer",
    "OpenSession",
    "Options",
    "OrchestrationResult",
    "Orchestrator",
    "Outcome",
    "Pass",
    "PlanAgent",
    "PlanStep",
    "Plugin",
    "ReActAgent",
    "RetryClassifier",
    "Rule",
    "RuleEngine",
    "Runner",
    "SQLiteStore",
    "Service",
    "Session",
    "SessionBusy",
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
    "Strategy",
    "Stream",
    "TermReason",
    "TerminationCondition",
    "Terminator",
    "TextModel",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolRegistry",
    "ToolResult",
    "ToolSpec",
    "TransientError",
    "Unchecked",
    "Usage",
    "Verdict",
    "Warn",
    "as_text",
    "digest",
    "from_json",
    "hookimpl",
    "in_thread",
    "is_secret_file",
    "json_values",
    "open_store",
    "printable",
    "read_config",
    "resolved",
    "retry_classifier",
    "rule",
    "run_sync",
    "shorten",
    "suggest",
    "termination",
    "this_process",
    "to_json",
    "tool",
    "unpaired",
]
