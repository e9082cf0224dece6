import json
from pathlib import Path

import pytest

from rsi.core.errors import BudgetExceededError
from rsi.mining.functions.equivalence import append_reference_copy, find_test_weakness
from rsi.mining.functions.function_selection import find_functions
from rsi.mining.functions.pipeline import MineSettings, mine_functions
from rsi.models.protocol import ModelResponse, TokenUsage
from rsi.programs.python_modules import PythonModule
from rsi.tasks.check import check_tasks
from rsi.tasks.load import load_tasks
from tests.support.sample_repository import PRICES, write_sample_repository

REQUIREMENT = "Count the Collatz steps that take a positive whole number to one."
ONLY_STEPS = MineSettings(names=("steps",))


class ScriptedModel:
    kind, identity = "simulated", "replies"

    def __init__(self, *texts):
        self.texts, self.prompts = list(texts), []

    def complete(self, request):
        if not self.texts:
            raise BudgetExceededError
        self.prompts.append(request.messages[0]["content"])
        text = self.texts.pop(0)
        return ModelResponse(message={"role": "assistant", "content": text}, text=text, usage=TokenUsage(calls=1))


def build_test_code(*numbers, check="assert steps({0}) == reference_steps({0})"):
    tests = "".join(f"def test_{index}():\n    {check.format(number)}\n" for index, number in enumerate(numbers))
    return f"from shop.prices import steps, reference_steps\n{tests}"


def build_reply(*numbers, **options):
    return f"Here they are.\n```python\n{build_test_code(*numbers, **options)}```\n"


def find_function(source, name):
    return next(function for function in find_functions(PythonModule("m.py", source)) if function.qualname == name)


def test_mine_functions_ignores_cached_replies_to_another_prompt(tmp_path, sandbox, monkeypatch):
    source = write_sample_repository(tmp_path / "shop")
    for prompts in (["old"], ["new"]):
        monkeypatch.setattr("rsi.mining.functions.pipeline.PROMPTS", prompts)
        mine_functions(source, tmp_path / "out", sandbox, ONLY_STEPS, model := ScriptedModel("No.", "No.", "No."))
        assert len(model.prompts) == 3


def test_mine_functions_generates_requirement_and_covers_branches(tmp_path, sandbox):
    source, output_directory = write_sample_repository(tmp_path / "shop"), tmp_path / "out"
    failing_reply = build_reply(1, 2, 3, 4, 5, check="assert steps({0}) == reference_steps({0}) + 1")
    first_model = ScriptedModel("It does return 1 + steps(3 * n + 1) when odd.", REQUIREMENT, failing_reply)
    with pytest.raises(BudgetExceededError):
        mine_functions(source, output_directory, sandbox, ONLY_STEPS, first_model)
    assert "gives away code" in first_model.prompts[1]

    second_model = ScriptedModel(build_reply(1, 2, 4, 8, 16), build_reply(3, 5, 6, 7, 9))
    assert mine_functions(source, output_directory, sandbox, ONLY_STEPS, second_model).tasks == 1
    assert "assert 0 == (0 + 1)" in second_model.prompts[0]
    assert "\n    return 1 + steps(3 * n + 1)" in second_model.prompts[1].partition("never reach")[2].replace(
        "     ", " "
    )

    (task,) = load_tasks(output_directory).tasks
    assert REQUIREMENT in task.view.instruction and "3 * n" not in task.view.instruction
    assert "steps(7) == 16" in task.verifier.tests["test_checks.py"]
    assert "reference_steps" not in task.model_dump_json()
    assert check_tasks(sandbox, [task], panel=False).problems == {}


def test_mine_functions_skips_function_after_three_rejected_attempts(tmp_path, sandbox):
    weak_reply = build_reply(1, 2, 3, 4, 5, check="assert reference_steps({0}) >= 0 or steps({0})")
    model = ScriptedModel(REQUIREMENT, build_reply(1, 2, 3), build_reply(1, 2, 3), weak_reply)
    report = mine_functions(write_sample_repository(tmp_path / "shop"), tmp_path / "out", sandbox, ONLY_STEPS, model)
    assert report.skipped["the model wrote no usable tests"] == 1
    assert "At least 5 tests" in model.prompts[2] and "same file" in model.prompts[3]
    checkpoint = json.loads(Path(report.logs, "shop.prices.steps.json").read_text())
    assert "or steps(5)" in checkpoint["attempt"] and "fail on a stub" in checkpoint["log"]


@pytest.mark.parametrize(("text", "finish"), [(REQUIREMENT[:40], "length"), ("", "stop")])
def test_mine_functions_retries_truncated_or_empty_reply_on_next_run(tmp_path, sandbox, text, finish):
    class IncompleteModel(ScriptedModel):
        def complete(self, request):
            return super().complete(request).model_copy(update={"finish": finish})

    source, output_directory = write_sample_repository(tmp_path / "shop"), tmp_path / "out"
    report = mine_functions(source, output_directory, sandbox, ONLY_STEPS, IncompleteModel(text))
    assert report.skipped["the model's reply was truncated or empty"] == 1
    model = ScriptedModel(REQUIREMENT, build_reply(3, 5, 6, 7, 9))
    assert mine_functions(source, output_directory, sandbox, ONLY_STEPS, model).tasks == 1


def test_mine_functions_sends_no_request_for_unimportable_module(tmp_path, sandbox):
    report = mine_functions(
        write_sample_repository(tmp_path / "shop"),
        tmp_path / "out",
        sandbox,
        MineSettings(names=("double",)),
        ScriptedModel(),
    )
    assert report.skipped["its module does not import"] == 1


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        (build_test_code(1, 2, check="assert steps({0}) >= 0"), "`reference_steps` is never called"),
        (build_test_code(1, 2, check="assert reference_steps({0}) >= 0"), "`steps` is never called"),
        (build_test_code(1, check="steps(1); reference_steps(1); assert True"), "cannot fail"),
        (build_test_code(1, check="assert steps(1) == reference_steps(1) or 1"), "cannot fail"),
        (build_test_code(1, check="reference_steps(1); assert steps(1) == steps(1)"), "cannot fail"),
        (build_test_code(1, 1), "the same"),
        ("def test(:", "does not parse"),
    ],
)
def test_find_test_weakness_reports_each_defect(code, problem):
    assert problem in find_test_weakness(find_function(PRICES, "steps"), code)


def test_append_reference_copy_redirects_recursive_calls():
    source = "class Tree:\n    def depth(self, n):\n        return n and 1 + self.depth(n - 1)\n"
    for text, name, call in (
        (PRICES, "steps", "reference_steps(6)"),
        (source, "Tree.depth", "Tree().reference_depth(8)"),
    ):
        function, namespace = find_function(text.replace("from .units import CENTS", ""), name), {}
        exec(append_reference_copy(function, function.stub), namespace)
        assert eval(call, namespace) == 8
