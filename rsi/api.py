"""The public Python API. Whatever is not named here may change between releases."""

from rsi.agents.protocol import Agent
from rsi.agents.python_agent import AllowanceExhaustedError, PythonAgent, RolloutModel
from rsi.core.errors import InputError, Stopped
from rsi.models.protocol import Message, Model, ModelRequest, ModelResponse, TokenUsage, ToolDefinition
from rsi.models.terms import Terms
from rsi.records.summary import RunSummary
from rsi.runs.overrides import compose
from rsi.runs.plan import Plan, plan_search
from rsi.runs.progress import Watcher
from rsi.runs.runner import run_search
from rsi.runs.settings import Settings
from rsi.runs.suite_writing import write_suites
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.sandbox.protocol import Sandbox, ShellCommand
from rsi.scoring.report import ScoreReport, score_suites
from rsi.search.decision import Decision
from rsi.search.gate import GateSettings, decide, run_gate
from rsi.search.loop import SearchResult, SearchSettings, search
from rsi.search.protocols import Attempt, Evaluator, Proposal, Proposer, Rollout, Score
from rsi.tasks.agent_result import StageResult, StageStore, StageUse, Synthesis
from rsi.tasks.load import load_tasks
from rsi.tasks.suite import Suite
from rsi.tasks.view import Program, TaskView
from strategy_schema.frozen import Frozen
from strategy_schema.load import load_frozen, load_strategy
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.strategy import Strategy

__all__ = [
    "Agent",
    "AllowanceExhaustedError",
    "Attempt",
    "Decision",
    "Evaluator",
    "Frozen",
    "GateSettings",
    "InputError",
    "MarkdownStrategy",
    "Message",
    "Model",
    "ModelRequest",
    "ModelResponse",
    "Plan",
    "Program",
    "Proposal",
    "Proposer",
    "PythonAgent",
    "Rollout",
    "RolloutModel",
    "RunSummary",
    "Sandbox",
    "SandboxSettings",
    "Score",
    "ScoreReport",
    "SearchResult",
    "SearchSettings",
    "Settings",
    "ShellCommand",
    "StageResult",
    "StageStore",
    "StageUse",
    "Stopped",
    "Strategy",
    "Suite",
    "Synthesis",
    "TaskView",
    "Terms",
    "TokenUsage",
    "ToolDefinition",
    "Watcher",
    "compose",
    "decide",
    "load_frozen",
    "load_strategy",
    "load_tasks",
    "open_sandbox",
    "plan_search",
    "run_gate",
    "run_search",
    "score_suites",
    "search",
    "write_suites",
]
