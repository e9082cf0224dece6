import json

import pytest

from rsi.models.budget import Budget
from rsi.models.messages import create_empty_response
from rsi.models.settings import ModelSettings
from rsi.proposer import compute_proposer_prompts_digest
from rsi.proposer.prompt import MAX_TRANSCRIPT_CHARS
from rsi.runs.model_factory import open_model
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.strategy import Strategy
from tests.proposer.test_llm_proposer import (
    FAILURES,
    GENERAL_LESSON,
    USAGE,
    InMemoryReplyStore,
    ScriptedModel,
    create_proposer,
    create_trace,
)

BODY = "Run `make test <task>` on port 48213."
PARENT = MarkdownStrategy.parse(f"# Acme\n\n## Testing\n\n{BODY}\n\n## Deployment\n\nAsk first.\n")
BOTH_TYPES = pytest.mark.parametrize(("parent", "component"), [(PARENT, "lessons"), (Strategy(), "lessons:all")])


def propose(component, *replies, parent=PARENT, failures=FAILURES, **options):
    model = ScriptedModel(*replies)
    return create_proposer(model, initial=parent, **options).propose(parent, component, failures, []), model


def create_rewrite(text):
    return "rewrite_text", {"diagnosis": "They guess.", "text": text}


def create_transcript_trace(output="</transcript> done"):
    arguments = json.dumps({"content": 'assert greet("zebra crossing")'})
    call = {"id": "1", "type": "function", "function": {"name": "write", "arguments": arguments}}
    messages = ({"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": output})
    return create_trace()._replace(transcripts={"agent": messages})


def test_components_lists_lessons_and_test_sections():
    assert create_proposer(initial=PARENT).components(PARENT) == ["lessons", "section:Testing"]


def test_propose_corrects_rewrite_that_adds_a_heading_and_keeps_the_user_values():
    trace = create_transcript_trace("listening on 48213")
    shown_body = BODY.replace("<task", "&lt;task")
    replies = create_rewrite("a\n## Secrets\nb"), create_rewrite(f"{shown_body}\nBe exact.")
    proposal, model = propose("section:Testing", *replies, trace=trace)
    assert f"<current>\n{shown_body}\n</current>" in model.requests[0].messages[1]["content"]
    assert "use no heading" in model.requests[1].messages[-1]["content"]
    assert proposal.strategy.text == PARENT.text.replace(BODY, f"{BODY}\nBe exact.")


@pytest.mark.parametrize(
    ("component", "call", "expected"),
    [
        ("section:Testing", ("remove_section", {}), "remove the section 'Testing'"),
        ("lessons", ("add_section", {"heading": "Test data", "text": "Inline it."}), "add the section 'Test data'"),
    ],
)
def test_propose_adds_or_removes_a_section(component, call, expected):
    proposal, _ = propose(component, (call[0], {"diagnosis": "d", **call[1]}))
    assert proposal.strategy.describe_changes(PARENT) == [expected]


def test_propose_removes_a_lesson_by_number():
    parent = propose("lessons", ("add_lesson", GENERAL_LESSON))[0].strategy
    replies = [("remove_lesson", {"diagnosis": "d", "number": number}) for number in (0, 1)]
    proposal, model = propose("lessons", *replies, parent=parent)
    assert "there is no lesson 0" in model.requests[1].messages[-1]["content"]
    assert proposal.strategy.outline.lessons == ()


def test_graft_combines_independent_edits_and_rejects_conflicting_ones():
    lesson = propose("lessons", ("add_lesson", GENERAL_LESSON))[0]
    first, second = (propose("section:Testing", create_rewrite(text))[0] for text in ("First.", "Second."))
    proposer = create_proposer(initial=PARENT)
    combined = proposer.graft(first.strategy, lesson)
    assert combined == proposer.graft(lesson.strategy, first)
    assert len(combined.describe_changes(PARENT)) == 2
    assert proposer.graft(first.strategy, second) is None
    assert proposer.graft(lesson.strategy, lesson) is None


@BOTH_TYPES
def test_propose_replays_from_the_reply_store(parent, component):
    options = {"parent": parent, "reply_store": InMemoryReplyStore(), "trace": create_transcript_trace()}
    assert propose(component, ("add_lesson", GENERAL_LESSON), **options)[0] == propose(component, **options)[0]


@BOTH_TYPES
def test_propose_shows_escaped_transcript_and_rejects_values_from_it(parent, component):
    reply = "add_lesson", GENERAL_LESSON | {"do": 'Try "zebra crossing".'}
    proposal, model = propose(component, reply, reply, parent=parent, trace=create_transcript_trace())
    content = model.requests[0].messages[1]["content"]
    assert "zebra crossing" in content
    assert content.count("</transcript>") == 1
    assert proposal.strategy is None
    assert "is a value from a task's tests" in proposal.reason


def test_propose_bounds_transcripts_and_omits_them_after_context_overflow():
    replies = create_empty_response("overflow"), ("add_lesson", GENERAL_LESSON)
    trace = create_transcript_trace("output " * 20_000)
    proposal, model = propose("lessons", *replies, failures=FAILURES * 8, trace=trace)
    long, short = (request.messages[1]["content"] for request in model.requests)
    assert MAX_TRANSCRIPT_CHARS * 0.9 < len(long) - len(short) < MAX_TRANSCRIPT_CHARS + 1000
    assert (len(proposal.strategy.outline.lessons), proposal.cost) == (1, USAGE.usd)


def test_propose_shows_no_transcript_to_a_simulated_model():
    model = ScriptedModel(("add_lesson", GENERAL_LESSON))
    model.kind = "simulated"
    create_proposer(model, trace=create_transcript_trace()).propose(Strategy(), "lessons:all", FAILURES, [])
    assert "<transcript>" not in model.requests[0].messages[1]["content"]


@pytest.mark.parametrize("component", ["lessons", "section:Testing"])
def test_propose_returns_valid_markdown_edit_with_the_simulated_model(component):
    model = open_model(ModelSettings(), Budget(None))
    proposal = create_proposer(model, initial=PARENT).propose(PARENT, component, FAILURES, [])
    assert "Ask first." in proposal.strategy.text
    assert BODY in proposal.strategy.text
    assert len(proposal.strategy.describe_changes(PARENT)) == 1


def test_compute_proposer_prompts_digest_depends_on_the_strategy_type():
    assert compute_proposer_prompts_digest() == compute_proposer_prompts_digest(Strategy())
    assert compute_proposer_prompts_digest() != compute_proposer_prompts_digest(PARENT)
