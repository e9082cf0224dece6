"""The simulated model: it identifies a request's task, replies, and charges a notional price."""

import json
import threading
from collections import defaultdict
from collections.abc import Sequence

from rsi.core.errors import InputError
from rsi.core.frozen_model import compute_digest
from rsi.models.budget import Budget
from rsi.models.messages import create_tool_call_response, measure_request_bytes, parse_response
from rsi.models.prices import compute_cost
from rsi.models.protocol import ModelKind, ModelRequest, ModelResponse, TokenUsage
from rsi.models.settings import TokenPrices
from rsi.sandbox.protocol import Sandbox
from rsi.simulation.fault_injection import FaultSampler
from rsi.simulation.generated_files import FileGenerator
from rsi.simulation.request_parser import ParsedRequest, get_user_prompt, parse_request
from rsi.simulation.simulated_agent import BYTES_PER_TOKEN, Call, choose_tool_calls
from rsi.simulation.simulated_proposer import propose_edit
from rsi.tasks.task import Task

SIMULATOR_VERSION = 2  # increment it when the same seed and request would get a different reply
PROSE_TOKENS = 100  # the text that a real model writes around its calls
REFUSAL_TEXT = "The simulated model knows only the tasks that it was given, and only how to test them."


class SimulatedModel:
    """A reply depends on the seed and the request alone, never on what was asked before."""

    kind: ModelKind = "simulated"

    def __init__(
        self,
        tasks: Sequence[Task],
        sandbox: Sandbox | None,
        prices: TokenPrices,
        budget: Budget,
        *,
        seed: int,
        effect: bool,
    ) -> None:
        if tasks and sandbox is None:
            raise InputError("the simulated model needs a sandbox to run the tasks' programs in")
        self.identity = compute_digest(SIMULATOR_VERSION, seed, effect)
        self._sandbox, self._prices, self._budget, self._seed, self._effect = sandbox, prices, budget, seed, effect
        self._tasks: dict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            self._tasks[task.view.instruction].append(task)
        self._generators: dict[str, FileGenerator] = {}
        self._locks: dict[str, threading.Lock] = {}

    def complete(self, request: ModelRequest) -> ModelResponse:
        self._budget.pause(0)
        calls = self._choose_calls(request)
        output_tokens = PROSE_TOKENS + len(json.dumps(calls)) // BYTES_PER_TOKEN
        input_tokens = measure_request_bytes(request) // BYTES_PER_TOKEN
        usage = TokenUsage(calls=1, input_tokens=input_tokens, output_tokens=min(output_tokens, request.max_tokens))
        usage = usage.model_copy(update={"usd": compute_cost(self._prices, usage)})
        self._budget.reserve(usage.usd)
        self._budget.settle(usage.usd, usage.usd)
        if not calls:
            return parse_response({"content": REFUSAL_TEXT}, "content_filter", usage)
        return create_tool_call_response(calls, usage, step=len(request.messages))

    def _choose_calls(self, request: ModelRequest) -> list[Call]:
        """Return the simulated proposer's or agent's tool calls, or [] if `request` is not recognized."""
        prompt = get_user_prompt(request)
        tool_names = {tool.name for tool in request.tools}
        if tool_names & {"add_lesson", "rewrite_text"}:
            return [propose_edit(request, self._seed)]
        parsed = parse_request(request)
        if parsed is None or (task := self._identify_task(parsed, prompt)) is None:
            return []
        guidance = "\n".join([parsed.role, *parsed.lessons])
        rollout = request.draw.partition("/")[0]  # the rest names the stage, the author and the step
        sampler = FaultSampler(self._seed, task.digest, rollout, prompt, guidance, self._effect)
        return choose_tool_calls(parsed, self._get_generator(task), sampler, panel=bool(task.invalid))

    def _identify_task(self, parsed: ParsedRequest, prompt: str) -> Task | None:
        """Return the task with this instruction whose initial program best matches `prompt`."""

        def count_missing_lines(task: Task) -> int:
            return sum(line not in prompt for text in task.view.files.values() for line in text.splitlines())

        tasks = self._tasks.get(parsed.instruction, [])
        return min(tasks, key=count_missing_lines) if len(tasks) > 1 else next(iter(tasks), None)

    def _get_generator(self, task: Task) -> FileGenerator:
        assert self._sandbox
        with self._locks.setdefault(task.digest, threading.Lock()):
            if task.digest not in self._generators:
                self._generators[task.digest] = FileGenerator(self._sandbox, task)
            return self._generators[task.digest]
