"""One conversation with a tool-using model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from rsi.core.files import format_validation_error
from rsi.core.frozen_model import FrozenModel
from rsi.models.protocol import Message, ToolCall
from rsi.models.token_allowance import TokenAllowance
from rsi.synthesis.prompts import render_template
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.tools import Toolbox
from strategy_schema.lesson import Lesson, Stage
from strategy_schema.strategy import Strategy

MAX_CALLS_PER_STEP = 32
MAX_IDENTICAL_STEPS = 3  # this many consecutive identical steps end the stage

StopReason = Literal["finished", "out of steps", "out of allowance", "stuck", "refusal", "overflow"]


class ToolError(Exception):
    """An invalid tool call. The message is returned to the model."""


class ToolResult(FrozenModel):
    text: str
    finished: bool = False


ToolHandler = Callable[[BaseModel], ToolResult]


class AgentConfig(FrozenModel):
    """The strategy components that configure one agent."""

    stage: Stage
    lessons: tuple[Lesson, ...]
    steps: int
    output_chars: int

    @classmethod
    def from_strategy(cls, strategy: Strategy, stage: Stage, steps: int) -> Self:
        lessons = strategy.get_stage_lessons(stage)
        return cls(stage=stage, lessons=lessons, steps=steps, output_chars=strategy.tool_output_chars)


@dataclass(frozen=True)
class ToolLoop:
    context: StageContext
    config: AgentConfig
    allowance: TokenAllowance
    author: int | None

    def run_conversation(
        self, system: str, prompt: str, toolbox: Toolbox, handle: ToolHandler, **values: object
    ) -> StopReason:
        """Let the model call tools until `handle` returns a finished result or a limit is reached."""
        values |= {"view": self.context.view, "overview": self.context.overview, **dict(self.config)}
        messages: list[Message] = [
            {"role": "system", "content": render_template(system, **values)},
            {"role": "user", "content": render_template(prompt, **values)},
        ]
        self.context.transcript = messages
        draw = f"{self.context.draw}/{self.config.stage}/{self.author}/{self.context.round}"
        actions = []
        for step in range(1, self.config.steps + 1):
            reply = self.allowance.complete(messages, toolbox.tools, f"{draw}/{step}")
            if reply is None:
                return "out of allowance"
            messages.append(reply.message)
            if reply.finish == "refusal" or reply.finish == "overflow":
                return reply.finish
            for index, call in enumerate(reply.tool_calls):
                result = _execute_call(call, index, toolbox, handle)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.text})
                if result.finished:
                    return "finished"

            actions.append([(call.name, call.arguments) for call in reply.tool_calls])
            if actions[-MAX_IDENTICAL_STEPS:].count(actions[-1]) == MAX_IDENTICAL_STEPS:
                return "stuck"
            notices = {
                "cut_off": reply.finish == "length",
                "no_call": not reply.tool_calls,
                "last_step": step + 1 == self.config.steps or self.allowance.is_last_call(messages, toolbox.tools),
            }
            if names := [name for name, applies in notices.items() if applies]:
                texts = (render_template("notice", notice=name, finish=toolbox.finish_tool) for name in names)
                messages.append({"role": "user", "content": "\n".join(texts)})
        return "out of steps"


def _execute_call(call: ToolCall, index: int, toolbox: Toolbox, handle: ToolHandler) -> ToolResult:
    try:
        if index >= MAX_CALLS_PER_STEP:
            raise ToolError(f"a step holds at most {MAX_CALLS_PER_STEP} calls")
        return handle(_parse_arguments(call, toolbox))
    except ToolError as error:
        return ToolResult(text=f"Error: {error}")


def _parse_arguments(call: ToolCall, toolbox: Toolbox) -> BaseModel:
    if call.name not in toolbox.tool_types:
        raise ToolError(f"there is no such tool; use {', '.join(toolbox.tool_types)}")
    try:
        return toolbox.tool_types[call.name].model_validate_json(call.arguments.strip() or "{}")
    except ValidationError as error:
        raise ToolError(f"bad arguments for {call.name}: {format_validation_error(error)}") from error
