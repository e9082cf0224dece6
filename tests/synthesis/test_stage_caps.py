import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.core.errors import InputError
from rsi.models.terms import Terms
from rsi.models.token_allowance import TOKEN_LIMITS
from rsi.synthesis.stage_caps import MAX_ROUNDS, StageCaps, check_terms, get_minimum_allowance, resolve_terms
from strategy_schema.strategy import AllowanceShares, Strategy
from tests.support.scripted_model import ABOVE, BELOW, CORRECT, ScriptedModel, create_review_step, create_submit_step

shares = st.builds(
    AllowanceShares, review=st.integers(5, 30), feedback=st.integers(5, 30), differential=st.integers(2, 15)
)


class ReasoningModel(ScriptedModel):
    """Thinks before every reply, and gets its reasoning back as input."""

    kind = "live"

    def __init__(self, thinking_tokens, **scripts):
        super().__init__(**scripts)
        self.thinking_tokens = thinking_tokens

    def complete(self, request):
        reply = super().complete(request)
        earlier_reply_count = sum(message["role"] == "assistant" for message in request.messages)
        usage = reply.usage.model_copy(
            update={
                "input_tokens": reply.usage.input_tokens + earlier_reply_count * self.thinking_tokens,
                "output_tokens": reply.usage.output_tokens + self.thinking_tokens,
            }
        )
        assert usage.output_tokens <= request.max_tokens, "the reply would be truncated"
        return reply.model_copy(update={"usage": usage})


def prepend_reads(step_count, last_step):
    reads = [[("read_file", {"path": "solution.py", "start": index})] for index in range(1, step_count)]
    return [*reads, last_step]


def test_max_rounds_equals_the_bound_of_a_strategy():
    assert Strategy.model_json_schema()["properties"]["rounds"]["maximum"] == MAX_ROUNDS


@given(pairs=st.integers(1, 9), surplus=st.integers(0, 5_000_000), shares=shares, data=st.data())
def test_get_cap_holds_a_full_reply_in_every_stage_and_usage_stays_within_the_allowance(pairs, surplus, shares, data):
    terms = Terms(pairs=pairs, allowance=get_minimum_allowance(pairs, "live") + surplus)
    caps = StageCaps(terms, Strategy(shares=shares).percentages, "live")
    sequence = ["branches", "review", *["feedback", "review"] * (MAX_ROUNDS - 1)]
    stages = [(share, author) for share in sequence for author in range(pairs)]
    total = 0
    for stage in [*stages, ("differential", None), ("review", None)]:
        cap = caps.get_cap(*stage)
        assert cap >= TOKEN_LIMITS["live"].stage_reserve
        used = data.draw(st.sampled_from([0, cap // 2, cap]))
        caps.record_usage(*stage, used)
        total += used
    assert total <= terms.allowance


def test_get_cap_gives_the_branches_the_whole_allowance_without_review_and_feedback():
    strategy = Strategy(semantic_review=False, corrective_feedback=False, differential_steps=0)
    assert StageCaps(Terms(), strategy.percentages, "live").get_cap("branches", 0) == Terms().allowance // 3


@pytest.mark.parametrize(("pairs", "minimum"), [(1, 720_000), (2, 1_320_000), (3, 1_920_000), (9, 5_520_000)])
def test_check_terms_accepts_the_default_and_the_minimum_and_refuses_less(pairs, minimum):
    check_terms(Terms(pairs=pairs), "live")
    check_terms(Terms(pairs=pairs, allowance=minimum), "live")
    with pytest.raises(InputError, match=rf"terms\.allowance={minimum - 1} .* the minimum is {minimum} "):
        check_terms(Terms(pairs=pairs, allowance=minimum - 1), "live")


@pytest.mark.parametrize(
    ("allowance", "kind", "expected"),
    [(100_000, "live", 3_600_000), (300_000, "live", 3_600_000), (300_000, "simulated", 300_000)],
)
def test_resolve_terms_replaces_a_released_allowance_only_if_it_is_insufficient(allowance, kind, expected):
    notes = []
    assert resolve_terms({"pairs": 3, "allowance": allowance}, {}, kind, notes.append).allowance == expected
    assert len(notes) == (expected != allowance)


def test_synthesize_refuses_insufficient_terms_before_any_request(synthesize):
    model = ReasoningModel(4000)
    with pytest.raises(InputError, match=r"terms\.allowance=300000"):
        synthesize(model, allowance=300_000)
    assert not model.requests


@pytest.mark.parametrize(
    ("thinking_tokens", "allowance", "step_counts"),
    [
        (4000, Terms(pairs=1).allowance, (12, 3, 5)),
        (4000, get_minimum_allowance(1, "live"), (5, 1, 1)),
        (12_000, Terms(pairs=1).allowance, (6, 1, 2)),
    ],
)
def test_synthesize_finishes_every_stage_with_a_reasoning_model(synthesize, thinking_tokens, allowance, step_counts):
    branch_steps, review_steps, feedback_steps = step_counts
    blocking = create_review_step(
        {"kind": "missing_behaviour", "quote": "Return lo if x is below lo", "reason": "Untested."}
    )
    review_scripts = iter([*prepend_reads(review_steps, blocking), *prepend_reads(review_steps, create_review_step())])
    model = ReasoningModel(
        thinking_tokens,
        branch0=prepend_reads(branch_steps, create_submit_step(CORRECT[0], above=ABOVE)),
        review=lambda _: next(review_scripts),
        feedback=prepend_reads(feedback_steps, create_submit_step(CORRECT[0], above=ABOVE, below=BELOW)),
    )
    synthesis = synthesize(model, pairs=1, allowance=allowance)
    assert "Round 2: review of suite 1: accepted." in synthesis.notes
    assert BELOW in "".join(synthesis.suite.files.values())
    assert len(model.requests) == branch_steps + 2 * review_steps + feedback_steps
    assert min(request.max_tokens for request in model.requests) >= 8192


def test_synthesize_tells_the_model_about_a_reply_with_only_reasoning_and_continues(synthesize):
    model = ReasoningModel(4000, branch0=["", create_submit_step(CORRECT[0], above=ABOVE)])
    assert synthesize(model, pairs=1).suite.is_runnable
    assert "You called no tool" in model.requests[1].messages[-1]["content"]
