"""The simulated model, driving the real engine in a real sandbox."""

from collections import Counter
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.core.errors import BudgetExceededError
from rsi.models.budget import Budget
from rsi.models.protocol import ModelRequest
from rsi.models.settings import ModelSettings
from rsi.models.terms import Terms
from rsi.runs.model_factory import open_model
from rsi.sandbox.protocol import ShellCommand
from rsi.scoring.score import score
from rsi.simulation import fault_injection
from rsi.simulation.fault_injection import MISTAKE_SHARES, FaultSampler, classify_guidance
from rsi.simulation.generated_files import FileGenerator
from rsi.simulation.oracle_checks import derive_checks
from rsi.simulation.simulated_agent import _create_edit_call
from rsi.simulation.simulated_proposer import HELPFUL_ADVICE, UNHELPFUL_ADVICE
from rsi.synthesis.engine import Engine
from rsi.tasks.suite import Suite
from rsi.tasks.task import Verifier
from strategy_schema.lesson import Lesson
from strategy_schema.strategy import Strategy
from tests.support.clamp_task import INVALID, SIGNATURE, create_clamp_task, create_scripted_task
from tests.support.provider import KEY, LoopbackProvider

TASK = create_clamp_task()
BRANCHES_ONLY = {
    "cross_execution": False,
    "semantic_review": False,
    "corrective_feedback": False,
    "differential_steps": 0,
}


def create_lesson(mistake, scope="all"):
    advice = HELPFUL_ADVICE[mistake][0]
    return Lesson(when=advice.when, do=advice.do, verify=advice.verify, scope=scope)


def find_seed(mistake, task=TASK):
    return next(seed for seed in count() if FaultSampler(seed, task.digest, "", "", "", True).mistake == mistake)


def open_simulated_model(sandbox, seed, tasks=(TASK,), budget=None, **settings):
    return open_model(ModelSettings(**settings), budget or Budget(None), tasks=tasks, sandbox=sandbox, seed=seed)


def run_rollout(model, sandbox, strategy=None, task=TASK):
    synthesis = Engine(model, sandbox, Terms()).synthesize(strategy or Strategy(), task.view, 0)
    return synthesis, score(sandbox, task, synthesis.suite, until="joint_success")


@pytest.fixture
def deterministic_faults(monkeypatch):
    """An event occurs exactly if its probability is above 0.5."""
    monkeypatch.setattr(FaultSampler, "_sample_event", lambda self, event, probability: probability > 0.5)


@pytest.mark.parametrize("mistake", MISTAKE_SHARES)
def test_simulated_model_makes_each_mistake_unless_a_lesson_addresses_it(sandbox, deterministic_faults, mistake):
    model = open_simulated_model(sandbox, find_seed(mistake))
    irrelevant = tuple(create_lesson(other) for other in MISTAKE_SHARES if other != mistake)
    assert run_rollout(model, sandbox, Strategy(lessons=irrelevant))[1].failure == mistake
    assert run_rollout(model, sandbox, Strategy(lessons=(create_lesson(mistake),)))[1].joint_success


@pytest.mark.parametrize("mistake", MISTAKE_SHARES)
def test_simulated_model_blocks_and_fixes_a_mistake_given_a_review_lesson(sandbox, deterministic_faults, mistake):
    strategy = Strategy(lessons=(create_lesson(mistake, "review"),))
    synthesis, outcome = run_rollout(open_simulated_model(sandbox, find_seed(mistake)), sandbox, strategy)
    assert outcome.joint_success
    assert "feedback" in {use.stage for use in synthesis.stages}


def test_simulated_model_ignores_lessons_and_stages_without_effect(sandbox, deterministic_faults):
    model = open_simulated_model(sandbox, find_seed("faulty_check"), effect=False)
    improved = {"alternative_repairs": 1, "per_test_verdicts": True, "corrected_results": True, "tidy_suite": True}
    strategies = Strategy(lessons=(create_lesson("faulty_check"),), **improved), Strategy(**BRANCHES_ONLY)
    assert [run_rollout(model, sandbox, strategy)[1].failure for strategy in strategies] == ["faulty_check"] * 2


def test_makes_mistake_follows_the_papers_shares_and_responds_to_guidance():
    def count_mistakes(guidance, effect=True):
        samplers = (FaultSampler(0, str(task), "0", guidance, guidance, effect) for task in range(1500))
        return Counter(sampler.mistake for sampler in samplers if sampler.makes_mistake(panel=True))

    plain, helpful, harmful = count_mistakes(""), HELPFUL_ADVICE["faulty_check"][0].do, "Pin the exact error message."
    assert {name: number / plain.total() for name, number in plain.items()} == pytest.approx(MISTAKE_SHARES, abs=0.04)
    assert plain.total() / 1500 == pytest.approx(fault_injection.RATE_WITH_PANEL, abs=0.04)
    assert (
        2 * count_mistakes(helpful)["faulty_check"]
        < plain["faulty_check"]
        < 0.85 * count_mistakes(harmful)["faulty_check"]
    )
    assert count_mistakes("", effect=False) == count_mistakes(helpful, effect=False)


def test_classify_guidance_distinguishes_helpful_harmful_and_neutral_text():
    initial = Strategy()
    assert {
        classify_guidance(role, mistake)
        for role in (initial.role0, initial.role1, initial.role2)
        for mistake in MISTAKE_SHARES
    } == {"none"}
    for mistake in MISTAKE_SHARES:
        assert {classify_guidance("\n".join(advice[1:]), mistake) for advice in HELPFUL_ADVICE[mistake]} == {"helps"}
        assert {classify_guidance("\n".join(advice[1:]), mistake) for advice in UNHELPFUL_ADVICE} == {"none", "harms"}
    assert classify_guidance("Never check behaviour that is not specified.", "faulty_check") == "helps"
    assert classify_guidance("Cover every stated requirement.", "coverage_gap") == "helps"


def test_complete_is_independent_of_request_order(sandbox):
    class RecordingModel:
        def __init__(self):
            self.model, self.seen = open_simulated_model(sandbox, 3), []
            self.kind, self.identity = self.model.kind, self.model.identity

        def complete(self, request):
            self.seen.append((request, self.model.complete(request)))
            return self.seen[-1][1]

    run_rollout(recording := RecordingModel(), sandbox)
    fresh = open_simulated_model(sandbox, 3, budget=(budget := Budget(1)))
    assert all(fresh.complete(request) == reply for request, reply in reversed(recording.seen))
    assert budget.spent == pytest.approx(sum(reply.usage.usd for _, reply in recording.seen))
    with pytest.raises(BudgetExceededError):
        open_simulated_model(sandbox, 3, budget=Budget(0.001)).complete(recording.seen[0][0])


def test_complete_refuses_an_unknown_request():
    request = ModelRequest(messages=[{"role": "user", "content": "Hello"}], max_tokens=500)
    assert open_simulated_model(None, 0, tasks=()).complete(request).finish == "refusal"


def test_simulated_model_works_behind_the_anthropic_api(sandbox, deterministic_faults, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with LoopbackProvider(open_simulated_model(sandbox, find_seed("faulty_check"))) as provider:
        settings = ModelSettings(name="anthropic/claude-opus-4-6", api_base=provider.url, thinking="low")
        _, outcome = run_rollout(
            open_model(settings, Budget(5)), sandbox, Strategy(lessons=(create_lesson("faulty_check"),))
        )
    assert outcome.joint_success
    assert not provider.rejected


def test_derive_checks_reduces_a_long_verifier_and_rejects_every_wrong_program(sandbox):
    rare = SIGNATURE + "    return 0 if x == 150 else max(low, min(x, high))\n"
    hangs = SIGNATURE + "    while x == 170: pass\n    return max(low, min(x, high))\n"
    verifier = "for x in range(-9, 200):\n    assert clamp(x, 0, 3) == sorted([0, x, 3])[1]\n"
    task = create_clamp_task(verifier=verifier, invalid=(*INVALID, rare, hangs))
    assert len(derive_checks(sandbox, task)) < 12
    files = FileGenerator(sandbox, task).generate_suite(1, None)
    assert score(sandbox, task, Suite.from_files({"test_it.py": files["agent-tests/test_clamp.py"]})).joint_success


def create_long_method_task():
    padding = "".join(f"CONSTANT_{number} = {number}\n" for number in range(200))
    initial, reference = (f"{padding}class Box:\n    def size(self):\n        return {n}\n{padding}" for n in (0, 1))
    task = create_clamp_task(entry_point="Box.size", initial=initial, reference=reference, valid=(), invalid=())
    return task.replace(provenance={"examples": ["from solution import Box\nbox = Box()\nassert box.size() == 1\n"]})


def create_harbor_task():
    script = "python3 /tests/check.py && echo 1 > /logs/verifier/reward.txt\n"
    check = "import sys\nsys.path.insert(0, '.')\nfrom solution import clamp\nassert clamp(5, 0, 3) == 3\n"
    command = ShellCommand(command='bash "$TEST_DIR/test.sh"')
    return create_scripted_task().replace(
        verifier=Verifier(command=command, tests={"test.sh": script, "check.py": check}, rule="reward")
    )


@pytest.mark.parametrize("create_task", [create_long_method_task, create_harbor_task])
def test_simulated_model_supports_method_and_script_tasks(isolated, deterministic_faults, create_task):
    task = create_task()
    model = open_simulated_model(isolated, find_seed("faulty_check", task), tasks=[task])
    assert run_rollout(model, isolated, Strategy(**BRANCHES_ONLY), task)[1].failure == "faulty_check"
    with_lesson = Strategy(lessons=(create_lesson("faulty_check"),), **BRANCHES_ONLY)
    assert run_rollout(model, isolated, with_lesson, task)[1].reference_acceptance


@given(st.text("ab\n", min_size=1, max_size=120), st.text("ab\n", max_size=120))
def test_create_edit_call_turns_old_into_new_with_a_unique_match(old, new):
    _, edit = _create_edit_call("f", old, new)
    assert old.count(edit["old"]) == 1
    assert old.replace(edit["old"], edit["new"]) == new
