"""One trial of a strategy in an external harness, shared by the Harbor and TestPrism agents."""

import json
import logging
import re
import threading
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat, ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error, write_text_atomically
from rsi.core.frozen_model import FrozenModel
from rsi.export.harness_sandbox import HarnessSandbox
from rsi.export.trajectory import TracedModel
from rsi.models.budget import Budget
from rsi.models.protocol import Model
from rsi.models.settings import ModelSettings
from rsi.runs.model_factory import open_model
from rsi.sandbox.protocol import Environment, ShellCommand
from rsi.synthesis.engine import Engine
from rsi.synthesis.prompts import compute_prompts_digest
from rsi.synthesis.stage_caps import resolve_terms
from rsi.tasks.formats.language import detect_patch_language
from rsi.tasks.view import INITIAL_PROGRAM, TaskView
from strategy_schema.load import load_lineage
from strategy_schema.strategy import Strategy

AGENT_NAME = "rsi"
AGENT_VERSION = version("rsi-search")
LIST_FILES_COMMAND = "find . -name '.?*' -prune -o -name node_modules -prune -o -type f -print | head -n 1000"
_FILE_NAME = re.compile(r"(?<![\w./-])\w[\w./-]*\.[a-z]{1,4}\b")

_logger = logging.getLogger(__name__)
_models: dict[str, Model] = {}
_models_lock = threading.Lock()


class TrialOptions(FrozenModel):
    """What a harness passes to the agent. Every field of ModelSettings may be given beside these."""

    strategy: Path
    budget_usd: float = Field(ge=0)  # for all the trials of one run of the harness together
    model: ModelSettings
    pairs: int | None = None  # by default, these two are as in the frozen file
    allowance: int | None = None
    seconds: PositiveFloat | None = None  # after which the best suite so far is submitted
    suite_timeout: PositiveFloat = 60

    @classmethod
    def pop_from_arguments(cls, model_name: str | None, arguments: dict[str, Any]) -> TrialOptions:
        """Remove this class's options from `arguments`, leaving those of the harness."""
        fields = {name: arguments.pop(name) for name in arguments.keys() & cls.model_fields.keys()}
        model = {name: arguments.pop(name) for name in arguments.keys() & ModelSettings.model_fields.keys()}
        try:
            options = cls.model_validate(fields | {"model": model | {"name": model_name or "simulated"}})
        except ValidationError as error:
            raise InputError(f"the agent's options: {format_validation_error(error)}") from error
        if options.model.kind != "live":
            raise InputError(f"the agent needs a real model, not {options.model.name!r}")
        return options


class HarnessTrial:
    def __init__(self, options: TrialOptions) -> None:
        """Raise InputError, before anything is spent, for an altered strategy, bad terms, no key or no price."""
        self.options = options
        strategy, frozen = load_lineage(options.strategy)
        if not isinstance(strategy, Strategy):
            raise InputError(
                f"{options.strategy}: is a Markdown strategy, but the Harbor and TestPrism agents run only the "
                "built-in engine; run it with `rsi synth` and the setting `agent`"
            )
        self.strategy = strategy
        overrides = options.model_dump(include={"pairs", "allowance"}, exclude_none=True)
        self.terms = resolve_terms(frozen.terms if frozen else {}, overrides, options.model.kind, _logger.warning)
        prompts_digest = compute_prompts_digest()
        self.metadata: dict[str, Any] = {
            "strategy": self.strategy.digest,
            "prompts": prompts_digest,
            **dict(self.terms),
        }
        if frozen and frozen.prompts_digest != prompts_digest:
            _logger.warning("%s was tested with other prompts than this release's", options.strategy)
        self.model = TracedModel(_get_shared_model(options))

    def run(self, sandbox: HarnessSandbox, instruction: str) -> None:
        """Leave a suite in the container's agent-tests/. Raises Stopped at the cap, or when a provider fails."""
        self.model.set_timeout(self.options.seconds)
        try:
            view = _create_view(sandbox, instruction, self.options.suite_timeout)
            synthesis = Engine(self.model, sandbox, self.terms).synthesize(self.strategy, view, draw=0)
            sandbox.write_suite(synthesis.suite.files)
            self.metadata |= {"status": synthesis.status, "notes": synthesis.notes}
        finally:
            sandbox.close()

    def save_trajectory(self, directory: Path) -> None:
        agent = {"name": AGENT_NAME, "version": AGENT_VERSION, "model_name": self.options.model.name}
        trajectory = self.model.build_trajectory(agent, self.metadata)
        write_text_atomically(directory / "trajectory.json", json.dumps(trajectory, indent=1))


def _get_shared_model(options: TrialOptions) -> Model:
    """Return one model for equal `options`: a harness creates an agent per trial, and all must share one budget."""
    with _models_lock:
        key = f"{options.model.digest} {options.budget_usd}"
        if key not in _models:
            _models[key] = open_model(options.model, Budget(options.budget_usd))
        return _models[key]


def _create_view(sandbox: HarnessSandbox, instruction: str, timeout: float) -> TaskView:
    """Build the task view from `instruction`, which is all that a harness provides, and the container's files."""
    view = TaskView(
        instruction=instruction, environment=Environment(image="harness", workdir=sandbox.workdir), timeout=timeout
    )
    names = _FILE_NAME.findall(instruction.replace(f"{sandbox.workdir}/", ""))
    mentioned = tuple(name for name in dict.fromkeys(names) if ".." not in name)[:50]
    result = sandbox.run(view.create_job(INITIAL_PROGRAM, ShellCommand(command=LIST_FILES_COMMAND), collect=mentioned))
    return view.model_copy(update={"language": detect_patch_language(result.output), "focus": tuple(result.collected)})
