"""Creates the agent that the settings select, and checks that it can start."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rsi.agents.builtin import BuiltinAgent
from rsi.agents.external.agent_file import AgentFile
from rsi.agents.protocol import Agent
from rsi.core.errors import EnvironmentSetupError, InputError
from rsi.models.budget import Budget
from rsi.models.protocol import ModelKind
from rsi.runs.model_factory import open_model
from rsi.runs.settings import SynthSettings
from rsi.sandbox.protocol import Sandbox
from rsi.tasks.view import TaskView
from strategy_schema.any_strategy import AnyStrategy
from strategy_schema.markdown import MarkdownStrategy

if TYPE_CHECKING:
    from rsi.agents.external.agent import ExternalAgent

MAX_STARTUP_TASKS = 10

_logger = logging.getLogger(__name__)


def create_agent(settings: SynthSettings) -> Agent[Any]:
    """Return the agent. `read_agent_strategy` returns strategies of the type that it takes."""
    agent, model = settings.agent, settings.model
    if agent.is_builtin:
        return BuiltinAgent(model.kind)
    if model.kind != "live":
        raise InputError(
            f"agent={agent.name} needs a live model, such as model=haiku; the {model.kind} one serves agent=builtin"
        )
    if agent.file:
        return create_external_agent(agent.file, model.kind)
    if agent.instance is None:
        raise InputError(f"agent={agent.name} is a Python object; pass it to run_search(settings, agent=...)")
    return agent.instance


def create_external_agent(agent_file: AgentFile, model_kind: ModelKind) -> ExternalAgent:
    from rsi.agents.external.agent import ExternalAgent  # it imports the gateway's server, which is slow to load

    return ExternalAgent(agent_file, model_kind)


def list_agent_key_parts(settings: SynthSettings) -> list[dict[str, str]]:
    """Return the agent's part of a cache key. It is empty for the built-in agent, whose stored keys have none."""
    return [] if settings.agent.is_builtin else [create_agent(settings).fingerprint]


def check_agent_startup(
    settings: SynthSettings, strategy: AnyStrategy, views: Sequence[TaskView], budget: Budget, sandbox: Sandbox
) -> None:
    """Start an external agent on the first of `views` whose environment builds, and charge its calls to `budget`."""
    if not (settings.agent.file and isinstance(strategy, MarkdownStrategy)):
        return
    agent = create_external_agent(settings.agent.file, settings.model.kind)
    model, candidates = open_model(settings.model, budget), views[:MAX_STARTUP_TASKS]
    agent.check_module_conflicts(views, model=model, sandbox=sandbox)
    for attempt_count, view in enumerate(candidates, 1):
        try:
            agent.check_startup(strategy, view, model=model, sandbox=sandbox, terms=settings.terms)
            return
        except EnvironmentSetupError as error:
            if attempt_count == len(candidates):
                raise
            _logger.info("The startup check skips a task: %s", error)
