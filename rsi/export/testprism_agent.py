"""A strategy as a TestPrism agent. `python -m rsi.export.testprism` starts the harness with it."""

from pathlib import Path
from typing import Any, ClassVar

from testprism.agents.base_agent import AgentResult, BaseAgent, SystemPromptMode

from rsi.core.errors import Stopped
from rsi.core.files import write_text_atomically
from rsi.export.harness_sandbox import HarnessSandbox
from rsi.export.harness_trial import AGENT_NAME, HarnessTrial, TrialOptions
from rsi.sandbox.protocol import FileContents
from rsi.tasks.formats.file_reading import read_model
from rsi.tasks.formats.testprism_reader import CONFIG_FILE, TaskConfig
from rsi.tasks.suite import STANDARD_ENTRY, SUITE_ENTRY_SCRIPT

SYNTHESIS_TIME_FRACTION = 0.8  # of the task's time limit; the rest is for the last call and for validating the suite
STOPPED_FILE = "rsi-stopped.txt"  # in a trial's directory, with the reason why the trial has to be run again
WRAPPED_ENTRY_SCRIPT = "rsi-run-tests.sh"
TERMINAL_ENTRY = f"""#!/bin/bash
# The harness runs this in a terminal, where a read would wait, and looks for the exit status at the start of a line.
bash "$(dirname "$0")/{WRAPPED_ENTRY_SCRIPT}" < /dev/null
status=$?
echo
exit $status
"""


class _TestPrismSandbox(HarnessSandbox):
    def write_suite(self, suite: FileContents) -> None:
        if suite.get(SUITE_ENTRY_SCRIPT, STANDARD_ENTRY) != STANDARD_ENTRY:  # pytest itself does what the harness needs
            suite = suite | {SUITE_ENTRY_SCRIPT: TERMINAL_ENTRY, WRAPPED_ENTRY_SCRIPT: suite[SUITE_ENTRY_SCRIPT]}
        super().write_suite(suite)


class Agent(BaseAgent):  # type: ignore[misc]
    # The harness fails every trial of an agent that does not declare this. Our stages have their own system prompts.
    native_system_prompt_modes = frozenset({SystemPromptMode.REPLACE})
    # Options that may change from one start of a run to the next, which the harness forbids of an agent's arguments.
    mutable_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, dataset: str | None = None, **kwargs: Any) -> None:
        kwargs = self.mutable_options | kwargs
        self._options = TrialOptions.pop_from_arguments(kwargs.get("model_name"), kwargs)
        self._dataset = dataset
        super().__init__(**kwargs)

    @staticmethod
    def name() -> str:
        return AGENT_NAME

    def perform_task(self, instruction: str, session: Any, logging_dir: Path | None = None) -> AgentResult:
        def execute(command: str) -> tuple[int, str]:
            # The harness runs suites in an interactive shell, and some images set up their tools only there.
            status, output = session.container.exec_run(["bash", "-ic", command])
            return status, output.decode(errors="replace")

        options, workdir = self._options, session.container.attrs["Config"].get("WorkingDir")
        if config := self._find_task_config(logging_dir):
            seconds = SYNTHESIS_TIME_FRACTION * config.max_agent_timeout_sec
            limits = {"seconds": seconds, "suite_timeout": config.max_test_timeout_sec}
            options = options.model_copy(update=limits | options.model_dump(include=set(limits), exclude_unset=True))
            workdir = config.working_directory
        trial = HarnessTrial(options)
        try:
            trial.run(_TestPrismSandbox(execute, workdir or "/app"), instruction)
        except Stopped as reason:
            if logging_dir:
                write_text_atomically(logging_dir.parent / STOPPED_FILE, f"{reason}\n")
            raise
        finally:
            if logging_dir:
                trial.save_trajectory(logging_dir)
        usage = trial.model.usage
        return AgentResult(total_input_tokens=usage.input_tokens, total_output_tokens=usage.output_tokens)

    def _find_task_config(self, logging_dir: Path | None) -> TaskConfig | None:
        """Find the config with the timeouts from `logging_dir`, <key>/<trial>/agent-logs. A key has any depth."""
        if not self._dataset or not logging_dir:
            return None
        parts = logging_dir.parts[1:-2]
        candidates = (Path(self._dataset, *parts[start:]) for start in range(len(parts)))
        directory = next((path for path in candidates if (path / CONFIG_FILE).is_file()), None)
        return read_model(directory, CONFIG_FILE, TaskConfig) if directory else None
