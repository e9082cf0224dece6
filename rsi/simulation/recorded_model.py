"""A model that answers the engine with programs and asserts that real models wrote for the same task.

It knows no labels and has no judgement of its own. As an author it tries its programs on its asserts, and submits
the best program with the asserts that pass on it. It accepts every review, and changes nothing on feedback.
No proposals are recorded, so it uses the simulated proposer.
"""

import ast
import json
import re
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error
from rsi.core.frozen_model import compute_digest
from rsi.models.messages import create_tool_call_response, measure_request_bytes, parse_response
from rsi.models.protocol import ModelKind, ModelRequest, ModelResponse, TokenUsage
from rsi.programs.python_parsing import parse_or_empty
from rsi.simulation.request_parser import ParsedRequest, ParsedTestRun, parse_request
from rsi.simulation.simulated_agent import BYTES_PER_TOKEN, SUBMIT, Call, create_write_call
from rsi.simulation.simulated_proposer import propose_edit
from rsi.tasks.formats.function_records import SOLUTION_FILE
from rsi.tasks.formats.json_records import read_records
from rsi.tasks.task import Task

# The sample sizes for one task and seed, for every strategy. The authors divide them.
PROGRAM_COUNT = 9
ASSERT_DRAWS = 3
ASSERTS_PER_DRAW = 8
TEST_PATH = "agent-tests/test_solution.py"


class Recording(BaseModel):
    task_id: str
    solutions: list[str] = Field(min_length=1)
    asserts: list[str]


class AuthorSample(NamedTuple):
    programs: list[str]
    asserts: list[str]


def read_recordings(path: Path) -> dict[str, Recording]:
    recordings: dict[str, Recording] = {}
    for line, fields in read_records(path):
        try:
            recording = Recording.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"{path}, line {line}: {format_validation_error(error)}") from error
        if recordings.setdefault(recording.task_id, recording) is not recording:
            raise InputError(f"{path}, line {line}: {recording.task_id} is recorded twice")
    if not recordings:
        raise InputError(f"{path}: holds no recording")
    return recordings


def sample_for_author(recording: Recording, seed: str, author: int, authors: int) -> AuthorSample:
    """Return the share of the programs and asserts for `author`. With three `authors`, each has one draw of asserts."""
    rng = Random(f"{seed}/{recording.task_id}")
    programs = rng.choices(recording.solutions, k=PROGRAM_COUNT)
    count = min(ASSERTS_PER_DRAW, len(recording.asserts))
    asserts = [source for _ in range(ASSERT_DRAWS) for source in rng.sample(recording.asserts, count)]

    def select_share(items: list[str]) -> list[str]:
        return list(dict.fromkeys(items[len(items) * (author - 1) // authors : len(items) * author // authors]))

    return AuthorSample(select_share(programs), select_share(asserts))


class RecordedModel:
    kind: ModelKind = "recorded"

    def __init__(self, path: Path, tasks: Sequence[Task], seed: int) -> None:
        recordings = read_recordings(path)
        if missing := [task.id for task in tasks if task.id not in recordings or SOLUTION_FILE not in task.view.files]:
            raise InputError(f"{path}: has no recording for {len(missing)} of the tasks, such as {missing[0]}")
        # Only what an agent is shown is kept of a task.
        self._tasks = {task.view.instruction: (recordings[task.id], task.view.files[SOLUTION_FILE]) for task in tasks}
        self._seed = seed
        self.identity = compute_digest("recorded", seed, recordings)

    def complete(self, request: ModelRequest) -> ModelResponse:
        parsed = parse_request(request)
        if parsed is None:
            return _build_response(request, [propose_edit(request, self._seed)])
        if parsed.instruction not in self._tasks:
            raise InputError("the recorded model was asked about a task that it was not given")
        if parsed.stage == "review":
            return _build_response(request, [("submit_review", {"findings": []})])
        if not parsed.stage.startswith("branch"):
            return _build_response(request, [SUBMIT])
        recording, initial = self._tasks[parsed.instruction]
        rollout = request.draw.partition("/")[0]
        sample = sample_for_author(recording, f"{self._seed}/{rollout}", parsed.author, parsed.authors)
        return _build_response(request, _choose_tool_calls(request, parsed, sample, initial))


def _choose_tool_calls(request: ModelRequest, parsed: ParsedRequest, sample: AuthorSample, initial: str) -> list[Call]:
    """Return the calls that test the next recorded program, or that submit the best with the tests it passes."""
    tests = _build_tests(sample.asserts)
    called = [call["function"]["name"] for message in request.messages for call in message.get("tool_calls", ())]
    runs = parsed.test_runs[: called.count("run_tests")]
    has_enough = len(runs) > parsed.alternatives and any(run.ready for run in runs)
    must_submit = bool(runs) and ("submit" in called or request.messages[-1]["role"] == "user")
    if len(runs) < len(sample.programs) and not has_enough and not must_submit:
        setup = [] if runs else [create_write_call(TEST_PATH, _format_test_file(tests, initial))]
        return [*setup, create_write_call(SOLUTION_FILE, sample.programs[len(runs)]), ("run_tests", {})]

    best = max(range(len(runs)), key=lambda index: len(_filter_passed(tests, runs[index])))
    passed = _filter_passed(tests, runs[best])
    for rejected_run in parsed.test_runs[len(runs) :]:
        passed = _filter_passed(passed, rejected_run)
    test_file = _format_test_file(passed or tests, initial)
    return [create_write_call(TEST_PATH, test_file), create_write_call(SOLUTION_FILE, sample.programs[best]), SUBMIT]


def _build_tests(asserts: list[str]) -> dict[str, str]:
    """Return a test for each of `asserts` that is valid Python, by test name."""
    trees = (tree for tree in map(parse_or_empty, asserts) if tree.body and isinstance(tree.body[0], ast.Assert))
    sources = dict.fromkeys(ast.unparse(tree.body[0]) for tree in trees)
    return {f"test_case_{number}": source for number, source in enumerate(sources, 1)}


def _filter_passed(tests: dict[str, str], run: ParsedTestRun) -> dict[str, str]:
    ran = run.repair == "pass" or (run.repair == "fail" and run.failed)
    return {name: source for name, source in tests.items() if ran and name not in run.failed}


def _format_test_file(tests: dict[str, str], initial: str) -> str:
    used = set(re.findall(r"\w+", " ".join(tests.values())))
    names = [name for name in re.findall(r"^def (\w+)", initial, re.M) if name in used]
    imports = ["import math"] * ("math" in used) + [f"from solution import {name}" for name in names]
    functions = [f"def {name}():\n    {source}" for name, source in tests.items()]
    return "\n\n\n".join(["\n".join(imports), *functions]) + "\n"


def _build_response(request: ModelRequest, calls: list[Call]) -> ModelResponse:
    """Return a response that costs no money, but counts against the allowance like a real one."""
    input_tokens = measure_request_bytes(request) // BYTES_PER_TOKEN
    output_tokens = len(json.dumps(calls)) // BYTES_PER_TOKEN
    usage = TokenUsage(calls=1, input_tokens=input_tokens, output_tokens=min(output_tokens, request.max_tokens))
    if output_tokens > request.max_tokens:
        return parse_response({}, "length", usage)
    return create_tool_call_response(calls, usage, step=len(request.messages))
