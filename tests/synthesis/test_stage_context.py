import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from rsi.models.token_allowance import count_weighted_tokens
from rsi.simulation.request_parser import parse_request
from rsi.tasks.agent_result import StageResult
from strategy_schema.lesson import STAGES, Lesson
from strategy_schema.strategy import Strategy
from tests.support.scripted_model import ABOVE, CLAMP, CORRECT, NO_LOWER_BOUND, ScriptedModel, create_submit_step


class JsonStageStore:
    """Keeps stages as text with sorted keys, as a database might."""

    def __init__(self):
        self.rows = {}

    def get(self, key):
        return StageResult.model_validate_json(self.rows[key]) if key in self.rows else None

    def put(self, result):
        self.rows[result.key] = json.dumps(result.model_dump(mode="json"), sort_keys=True)


def create_feedback_model():
    return ScriptedModel(
        branch0=[create_submit_step(NO_LOWER_BOUND, above=ABOVE)],
        feedback=[create_submit_step(CORRECT[0], above=ABOVE, again=ABOVE)],
    )


def create_lesson_strategy(scope):
    return Strategy(lessons=(Lesson(when="always", do="look twice", verify="it was seen", scope=scope),))


@pytest.mark.parametrize(
    ("challenger", "expected_stages"),
    [
        (Strategy(), set()),
        (Strategy(selection="rejection"), set()),
        (create_lesson_strategy("review"), {"review"}),
        (create_lesson_strategy("feedback"), {"feedback"}),
        (Strategy(role1="Be brief."), {"branch1"}),
    ],
)
def test_synthesize_reruns_only_edited_stages_and_equals_an_uncached_rollout(synthesize, challenger, expected_stages):
    store, model = JsonStageStore(), create_feedback_model()
    synthesize(create_feedback_model(), store=store)
    reused = synthesize(model, challenger, store=store)
    assert {parse_request(request).stage for request in model.requests} == expected_stages
    assert reused == synthesize(create_feedback_model(), challenger)


@pytest.mark.parametrize(
    "change", [{"draw": 1}, {"allowance": 200_000}, {"view": CLAMP.model_copy(update={"instruction": "Clamp it."})}, {}]
)
def test_synthesize_reuses_nothing_for_another_draw_cap_task_or_model(synthesize, change):
    store, model = JsonStageStore(), ScriptedModel()
    synthesize(ScriptedModel(), store=store, pairs=1)
    if not change:
        model.identity = "another"
    synthesize(model, store=store, pairs=1, **change)
    assert len(model.requests) == 2


def test_synthesize_counts_a_reused_stage_against_the_allowance(synthesize):
    def get_review_token_limits(store):
        model = create_feedback_model()
        synthesize(model, store=store, allowance=200_000)
        return [request.max_tokens for request in model.get_stage_requests("review")]

    store = JsonStageStore()
    synthesize(
        ScriptedModel(**create_feedback_model().scripts | {"feedback": []}),
        Strategy(feedback_steps=1),
        store=store,
        allowance=200_000,
    )
    *_, second = get_review_token_limits(None)
    assert get_review_token_limits(store) == [second]
    assert second < 8192  # so the cap, and not the model's output limit, decided it


def test_synthesize_runs_a_stage_once_for_concurrent_rollouts(synthesize):
    store, model = JsonStageStore(), ScriptedModel()
    with ThreadPoolExecutor(4) as pool:
        syntheses = list(pool.map(lambda _: synthesize(model, store=store, pairs=1), range(4)))
    assert len(model.requests) == 2
    assert all(synthesis == syntheses[0] for synthesis in syntheses)


@pytest.mark.parametrize("allowance", [160_000, 200_000])
def test_synthesize_stays_within_the_allowance_if_agents_never_submit(synthesize, allowance):
    def never_submit(parsed):
        write_calls = create_submit_step(CORRECT[parsed.author - 1], above=ABOVE)[:2] if parsed.role else []
        return [*write_calls, ("read_file", {"path": "x" * (900 + parsed.step)})]

    store, model = JsonStageStore(), ScriptedModel(**dict.fromkeys(STAGES, never_submit))
    synthesize(model, Strategy(branch_steps=40, review_steps=8), store=store, allowance=allowance)
    spent = sum(count_weighted_tokens(store.get(key).calls) for key in store.rows)
    assert spent <= allowance
    assert spent > allowance / 3 or not model.requests


def test_synthesize_stores_each_request_and_reply_in_the_stage_transcript(synthesize):
    store, model = JsonStageStore(), create_feedback_model()
    synthesize(model, store=store)
    stages = [store.get(key) for key in store.rows]
    for request in model.requests:
        assert any(stage.transcript[: len(request.messages)] == request.messages for stage in stages)
    for stage in stages:
        roles = [message["role"] for message in stage.transcript]
        assert (roles.count("assistant"), roles[-1:]) == (len(stage.calls), ["tool"] if stage.calls else [])
