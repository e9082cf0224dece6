"""An `Agent` that runs the command of an agent file in the task's sandbox."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast
from weakref import WeakValueDictionary

from rsi.agents.external.agent_file import AgentFile
from rsi.agents.external.gateway import GatewaySession, open_gateway
from rsi.agents.external.job import PROMPT_SOURCE, create_agent_job, render_prompt
from rsi.agents.external.suite_extraction import extract_suite
from rsi.core.errors import EnvironmentSetupError, InfrastructureError, InputError
from rsi.core.frozen_model import compute_digest
from rsi.models.live_model import LiveModel
from rsi.models.protocol import Model, ModelKind
from rsi.models.terms import Terms
from rsi.sandbox.protocol import AgentSandbox, Environment, JobResult, Sandbox, ShellCommand
from rsi.tasks.agent_result import StageResult, StageStore, StageUse, Synthesis
from rsi.tasks.suite import SUITE_DIRECTORY, Suite
from rsi.tasks.suite_runner import truncate_middle
from rsi.tasks.view import INITIAL_PROGRAM, TaskView
from strategy_schema.markdown import MarkdownStrategy

ROLLOUT_FORMAT = 1  # increment when the same inputs would give a different job or suite
STAGE_NAME = "agent"
EXPECTED_TOKENS = 150_000  # weighted, for one rollout; an assumption for plans, not a measurement
MAX_OUTPUT_CHARS = 2000
MAX_DELAY_FRACTION = 0.05  # of the timeout; past it, a timeout is the provider's fault
STARTUP_PROMPT = "This is a connection check. Read and change nothing, and finish at once.\n"
STARTUP_STRATEGY = MarkdownStrategy.parse("Keep each reply to a connection check short.\n")

_key_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_key_locks_guard = threading.Lock()


@dataclass(frozen=True)
class ExternalAgent:
    agent_file: AgentFile
    model_kind: ModelKind

    @property
    def is_simulated(self) -> bool:
        return self.model_kind == "simulated"

    @property
    def fingerprint(self) -> dict[str, str]:
        return {"agent_version": str(ROLLOUT_FORMAT), "agent_prompts": compute_digest(self.agent_file, PROMPT_SOURCE)}

    def check_terms(self, terms: Terms) -> None:
        if self.model_kind != "live":
            raise InputError(
                f"the {self.model_kind} model works only with agent=builtin; name a live one, such as model=haiku"
            )

    def upgrade_terms(self, terms: Terms) -> Terms:
        return terms

    def estimate_tokens(self, terms: Terms) -> int:
        return min(EXPECTED_TOKENS, terms.allowance)

    def install(self, sandbox: Sandbox, environment: Environment) -> None:
        """Install the agent for jobs in `environment`, unless it is cached. Raises InputError."""
        if installation := self.agent_file.installation:
            cast(AgentSandbox, sandbox).install_agent(installation, environment)

    def check_module_conflicts(self, views: Sequence[TaskView], *, model: Model, sandbox: Sandbox) -> None:
        """Raise InputError if the installation has a module of any of `views`. No model call is made.

        Views with their own image are checked only at their first rollout, since each image would have to be built.
        """
        if not (installation := self.agent_file.installation):
            return
        distinct = {(frozenset(view.files), view.environment.digest): view for view in views}
        for view in (view for view in distinct.values() if not view.environment.image):
            with suppress(EnvironmentSetupError), open_gateway(model, allowance=0, instructions="") as session:
                self.install(sandbox, view.environment)
                job = view.create_job(INITIAL_PROGRAM, ShellCommand(command="true"))
                cast(AgentSandbox, sandbox).run_agent(job, installation, session.socket_path)

    def check_startup(
        self, strategy: MarkdownStrategy, view: TaskView, *, model: Model, sandbox: Sandbox, terms: Terms
    ) -> None:
        """Run the agent on a trivial prompt. Raise InputError unless it sends `strategy` to the model and exits."""
        if not strategy.render_text().strip():  # empty instructions cannot show that the file is loaded
            strategy = STARTUP_STRATEGY
        result, session = self._run_command(STARTUP_PROMPT, strategy, view, model, sandbox, terms)
        failure = self._describe_failure(result, session, terms)
        if failure or not session.calls:
            cause = failure or f"The agent made no model call. {_format_output(result)}"
            rejection = f"\nIts last rejected request: {session.last_rejection}" if session.last_rejection else ""
            raise InputError(f"the agent failed its startup check. {cause}{rejection}")
        self._check_instructions_seen(session)

    def write_suite(
        self,
        strategy: MarkdownStrategy,
        view: TaskView,
        draw: int,
        *,
        model: Model,
        sandbox: Sandbox,
        terms: Terms,
        cache: StageStore,
    ) -> Synthesis:
        key = compute_digest(self.fingerprint, strategy.digest, view, model.identity, terms.allowance, draw)
        with _key_locks_guard:
            key_lock = _key_locks.setdefault(key, threading.Lock())
        with key_lock:  # concurrent rollouts with one key share one result and pay for it once
            stage = cache.get(key)
            if stage is None:
                result, session = self._run_command(render_prompt(view), strategy, view, model, sandbox, terms)
                output = self._create_synthesis(result, session, view, terms).model_dump(mode="json")
                calls, transcript = session.calls, session.transcript
                stage = StageResult(
                    key=key, stage=STAGE_NAME, round=0, calls=calls, output=output, transcript=transcript
                )
                cache.put(stage)
        stage_use = StageUse(key=key, stage=stage.stage, round=stage.round, usage=stage.usage)
        return Synthesis.model_validate(stage.output).model_copy(update={"stages": (stage_use,)})

    def _run_command(
        self, prompt: str, strategy: MarkdownStrategy, view: TaskView, model: Model, sandbox: Sandbox, terms: Terms
    ) -> tuple[JobResult, GatewaySession]:
        """Run the agent to its end. Raises the provider's fault, if the agent met one."""
        self.check_terms(terms)
        self.install(sandbox, view.environment)
        instructions = strategy.render_text()
        job = create_agent_job(self.agent_file, view, prompt, instructions, cast(LiveModel, model).settings)
        with open_gateway(model, allowance=terms.allowance, instructions=instructions) as session:
            result = cast(AgentSandbox, sandbox).run_agent(job, self.agent_file.installation, session.socket_path)
        session.raise_provider_error()
        if result.ended == "timeout" and session.retry_seconds > MAX_DELAY_FRACTION * self.agent_file.timeout:
            raise InfrastructureError(
                f"the agent exceeded its timeout of {self.agent_file.timeout:g} seconds after the provider's retries "
                f"or throttling had delayed it by {session.retry_seconds:.0f} seconds"
            )
        return result, session

    def _create_synthesis(self, result: JobResult, session: GatewaySession, view: TaskView, terms: Terms) -> Synthesis:
        failure = self._describe_failure(result, session, terms)
        if failure and not (session.calls or session.last_rejection or session.is_allowance_exhausted):
            raise EnvironmentSetupError(f"the agent did not start in this task's environment. {failure}")
        if failure is None:
            suite = extract_suite(result.changes, view)
            if session.calls or suite.is_runnable:
                self._check_instructions_seen(session)
            if suite.is_runnable:
                return Synthesis(suite=suite, status="provisional", stages=())
            failure = f"The agent wrote no runnable tests, in {SUITE_DIRECTORY}/ or elsewhere."
        return Synthesis(suite=Suite(), status="no_suite", stages=(), notes=(failure,))

    def _describe_failure(self, result: JobResult, session: GatewaySession, terms: Terms) -> str | None:
        if session.is_allowance_exhausted:
            return f"The agent exhausted its allowance of {terms.allowance:,} tokens (terms.allowance)."
        if result.ended == "timeout":
            return f"The agent exceeded its timeout of {self.agent_file.timeout:g} seconds. {_format_output(result)}"
        if result.exit_code != 0:
            return f"The agent exited with status {result.exit_code}. {_format_output(result)}"
        return None

    def _check_instructions_seen(self, session: GatewaySession) -> None:
        if not session.has_seen_instructions:
            raise InputError(
                f"the instructions in {self.agent_file.instructions_file} did not reach the model, so no edit could "
                "have an effect. In the agent file, set instructions_file to the file that the agent loads, or make "
                "command pass it $RSI_INSTRUCTIONS_FILE"
            )


def _format_output(result: JobResult) -> str:
    return f"Its output:\n{truncate_middle(result.output.strip(), MAX_OUTPUT_CHARS) or '(none)'}"
