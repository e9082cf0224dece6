"""A strategy as a Harbor agent: `harbor run -a rsi.export.harbor:Agent`. It needs the `harbor` extra."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from rsi.core.errors import Stopped
from rsi.export.harness_sandbox import HarnessSandbox
from rsi.export.harness_trial import AGENT_NAME, AGENT_VERSION, HarnessTrial, TrialOptions


class Agent(BaseAgent):  # type: ignore[misc]
    capabilities = AgentCapabilities(atif=True)

    def __init__(self, logs_dir: Path, model_name: str | None = None, **kwargs: Any) -> None:
        self._trial = HarnessTrial(TrialOptions.pop_from_arguments(model_name, kwargs))
        self._extra_variables = list(kwargs.get("extra_env") or ())  # from --ae, which may contain API keys
        super().__init__(logs_dir=logs_dir, model_name=model_name, **kwargs)

    @staticmethod
    def name() -> str:
        return AGENT_NAME

    def version(self) -> str:
        return AGENT_VERSION

    async def setup(self, environment: BaseEnvironment) -> None:
        """Nothing is installed: the engine and the model's client run on the host."""

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        loop, trial = asyncio.get_running_loop(), self._trial

        def execute(command: str) -> tuple[int, str]:
            if trial.model.cancelled:
                raise Stopped("the harness ended the trial")
            result = asyncio.run_coroutine_threadsafe(environment.exec(command), loop).result()
            return result.return_code, (result.stdout or "") + (result.stderr or "")

        workdir = environment.task_env_config.workdir or (await environment.exec("pwd")).stdout.strip()
        sandbox = HarnessSandbox(execute, workdir, unset=self._extra_variables)
        pool = ThreadPoolExecutor(1)  # the loop's own has too few threads for many trials at once
        try:
            await loop.run_in_executor(pool, trial.run, sandbox, instruction)
        finally:
            trial.model.cancelled = True  # Harbor's time limit cancels this coroutine, but not the thread
            pool.shutdown(wait=False)
            usage = trial.model.usage
            context.n_input_tokens, context.n_cache_tokens = usage.input_tokens, usage.cache_read_tokens
            context.n_output_tokens, context.cost_usd = usage.output_tokens, usage.usd
            context.metadata = trial.metadata
            trial.save_trajectory(self.logs_dir)
