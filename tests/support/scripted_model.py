"""A model that follows a script, and a small task for it, to drive the real engine."""

import json

from rsi.models.protocol import ModelResponse, TokenUsage, ToolCall
from rsi.simulation.request_parser import parse_request
from rsi.tasks.view import TaskView

CLAMP = TaskView(
    instruction="Implement clamp(x, lo, hi) in solution.py. Return lo if x is below lo, hi if x is above hi, else x.",
    files={"solution.py": "def clamp(x, lo, hi):\n    raise NotImplementedError\n"},
    focus=("solution.py",),
    entry_point="clamp",
    timeout=20,
)
CORRECT = (
    "def clamp(x, lo, hi):\n    return max(lo, min(x, hi))\n",
    "def clamp(x, lo, hi):\n    if x < lo:\n        return lo\n    if x > hi:\n        return hi\n    return x\n",
    "def clamp(x, lo, hi):\n    return sorted([lo, x, hi])[1]\n",
)
NO_LOWER_BOUND = "def clamp(x, lo, hi):\n    return min(x, hi)\n"
ABOVE, BELOW, INSIDE = "clamp(5, 1, 3) == 3", "clamp(0, 2, 4) == 2", "clamp(2, 1, 6) == 2"
SUBMIT = ("submit", {})


def create_pytest_file(**checks):
    tests = "".join(f"\n\ndef test_{name}():\n    assert {check}\n" for name, check in checks.items())
    return f"from solution import clamp\n{tests}"


def create_write_call(path, content):
    return "write_file", {"path": path, "content": content}


def create_submit_step(repair, **checks):
    """Return one step that writes a pair and submits it."""
    return [
        create_write_call("agent-tests/test_clamp.py", create_pytest_file(**checks)),
        create_write_call("solution.py", repair),
        SUBMIT,
    ]


def create_review_step(*findings):
    return [("submit_review", {"findings": list(findings)})]


DEFAULT_SCRIPTS = {
    "branch0": [create_submit_step(CORRECT[0], above=ABOVE)],
    "branch1": [create_submit_step(CORRECT[1], below=BELOW)],
    "branch2": [create_submit_step(CORRECT[2], inside=INSIDE)],
}


class ScriptedModel:
    """A stage's script is a list of steps, or a function from the parsed request to a step.

    A step is a list of tool calls, a text, an exception to raise, or a dictionary of a reply's fields. Past its
    script, an agent submits.
    """

    kind = "simulated"
    identity = "scripted"

    def __init__(self, **scripts):
        self.scripts = DEFAULT_SCRIPTS | scripts
        self.requests = []

    def get_stage_requests(self, stage):
        return [request for request in self.requests if parse_request(request).stage == stage]

    def complete(self, request):
        self.requests.append(request)
        step = self._get_step(parse_request(request))
        if isinstance(step, Exception):
            raise step
        calls = tuple(
            ToolCall(
                id=f"call-{index}",
                name=name,
                arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
            )
            for index, (name, arguments) in enumerate(step if isinstance(step, list) else [])
        )
        text = step if isinstance(step, str) else ""
        message = {"role": "assistant", "content": text, "tool_calls": [call.model_dump() for call in calls]}
        usage = TokenUsage(
            calls=1,
            input_tokens=len(json.dumps([request.messages, [tool.model_dump() for tool in request.tools]])) // 4,
            output_tokens=min(len(json.dumps(message)) // 4, request.max_tokens),
        )
        return ModelResponse(
            message=message, text=text, tool_calls=calls, usage=usage, **step if isinstance(step, dict) else {}
        )

    def _get_step(self, parsed):
        script = self.scripts.get(parsed.stage, [])
        if callable(script):
            return script(parsed)
        if parsed.step < len(script):
            return script[parsed.step]
        return create_review_step() if parsed.stage == "review" else [SUBMIT]
