"""Evaluation of many entry point calls on several programs, without inference."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from pydantic import TypeAdapter, ValidationError

from rsi.core.frozen_model import FrozenModel
from rsi.sandbox.protocol import PythonCommand
from rsi.synthesis.curation import call_evaluator_script
from rsi.synthesis.curation.literals import MAX_VALUE_CHARS, canonicalize_literal
from rsi.synthesis.stage_context import StageContext
from rsi.tasks.view import Program, TaskView

SCRIPT = inspect.getsource(call_evaluator_script)
RESULTS_FILE = ".rsi-answers.json"
_results_adapter = TypeAdapter(tuple[str, ...])

CallResults = dict[str, str]  # a call's result as source; a call without a usable result is absent


@dataclass(frozen=True)
class EntryPoint:
    """The Python function or method that the task is about."""

    module: str
    entry_point: str

    @classmethod
    def from_view(cls, view: TaskView) -> Self | None:
        paths = [PurePosixPath(path) for path in view.focus if path.endswith(".py")]
        if not view.entry_point or not paths:
            return None
        module = ".".join(paths[0].with_suffix("").parts).removeprefix("src.").removesuffix(".__init__")
        importable = all(name.isidentifier() for name in f"{module}.{view.entry_point}".split("."))
        return cls(module, view.entry_point) if importable else None

    @property
    def name(self) -> str:
        """The name that a test imports."""
        return self.entry_point.partition(".")[0]


class CallEvaluation(FrozenModel):
    answers: tuple[tuple[str, ...], ...]  # by program, then by call


def evaluate_calls(
    context: StageContext, target: EntryPoint | None, programs: Sequence[Program], calls: Sequence[str]
) -> list[CallResults]:
    """Return the results of `calls` for each of `programs`."""
    if not target or not calls or not programs:
        return [{} for _ in programs]
    code = f"{SCRIPT}\nwrite_results{(target.module, target.name, list(calls), MAX_VALUE_CHARS, RESULTS_FILE)!r}\n"

    def run_calls(program: Program) -> tuple[str, ...]:
        job = context.view.create_job(program, PythonCommand(code=code), collect=(RESULTS_FILE,))
        output = context.runner.sandbox.run(job).collected.get(RESULTS_FILE, "")
        try:
            return _results_adapter.validate_json(output)
        except ValidationError:
            return ()  # the program did not load, or did not finish

    inputs = (programs, target.module, target.name, calls)
    evaluation = context.run_execution_stage(
        "poll", inputs, CallEvaluation, lambda: CallEvaluation(answers=tuple(map(run_calls, programs)))
    )
    rows = (zip(calls, row, strict=False) for row in evaluation.answers)
    # An unimplemented function returns None, so agreement on None is no evidence.
    return [{call: text for call, text in row if text != "None" and canonicalize_literal(text)} for row in rows]


def canonicalize_results(results: CallResults) -> dict[str, str | None]:
    return {call: canonicalize_literal(text) for call, text in results.items()}
