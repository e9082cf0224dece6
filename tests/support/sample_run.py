"""A small run, written row by row as a search writes it."""

from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import TokenUsage
from rsi.records.caches import LedgerStageCache
from rsi.records.schema import (
    ChallengerRow,
    ChargeRow,
    DevelopmentScoreRow,
    RolloutRow,
    RunMetadata,
    RunMetadataRow,
    StageRow,
    StrategyRow,
    TaskRow,
)
from rsi.scoring.outcome import SuiteOutcome
from rsi.search.gate import decide
from rsi.search.protocols import Score
from rsi.tasks.agent_result import StageResult, StageUse, Synthesis
from rsi.tasks.suite import Suite
from strategy_schema.lesson import Lesson
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.strategy import Strategy

MARKUP = "<script>alert(1)</script> ![x](/pixel.png) '; DROP TABLE rollouts; --"
LONG_TEXT = "Check every bound. " * 368
CALL_USAGE = TokenUsage(calls=1, input_tokens=1000, output_tokens=100, usd=0.01)
INITIAL = Strategy()
LOSER = Strategy(lessons=(Lesson(when="always", do=LONG_TEXT + "ends in A", verify="run it"),))
WINNER = Strategy(lessons=(Lesson(when="always", do=LONG_TEXT + "ends in B", verify=MARKUP),))
GATE_RESULTS = [(False, True)] * 8 + [(True, False), (True, True), (True, True), (False, False)]
MARKDOWN_INITIAL = MarkdownStrategy.parse("# Tests\n\n- Use pytest.")
MARKDOWN_WINNER = MarkdownStrategy.parse(f"# Tests\n\n- Use pytest.\n- {MARKUP}")
TOOL_CALL = {"id": "call_1", "type": "function", "function": {"name": "bash", "arguments": MARKUP}}
TRANSCRIPT = (
    {"role": "system", "content": "You write tests."},
    {"role": "user", "content": "Test clamp."},
    {"role": "assistant", "content": None, "reasoning_content": f"Thinking of {MARKUP}", "tool_calls": [TOOL_CALL]},
    {"role": "tool", "content": f"1 failed\x1b[2J\x00\n{MARKUP}", "tool_call_id": "call_1"},
    {"role": "assistant", "content": f"Done:\n```\n{MARKUP}"},
)


def create_task_row(name, role):
    return TaskRow(key=compute_digest(name), task_id=name, role=role, source=name.split("/")[0], language="python")


def create_rollout_rows(strategy, name, purpose, success, challenger=None, draw=0):
    """Return one rollout's rows. All strategies share its branch stage; its review stage is its own."""
    keys = {"branch0": compute_digest(name), "review": compute_digest(name, strategy)}
    stages = [
        StageRow(
            key=key,
            task=compute_digest(name),
            stage=stage,
            round=1,
            calls=(CALL_USAGE, CALL_USAGE),
            output={"said": MARKUP},
        )
        for stage, key in keys.items()
    ]
    uses = tuple(StageUse(key=row.key, stage=row.stage, round=1, usage=CALL_USAGE + CALL_USAGE) for row in stages)
    suite = Suite.from_files({"test_it.py": f"def test_it():\n    assert f() == {MARKUP!r}\n"})
    outcome = SuiteOutcome(
        initial="fail",
        reference="pass",
        valid=("pass",) * 4,
        invalid=("fail",) * 4 + ("fail" if success else "pass",),
        failure=None if success else "coverage_gap",
        evidence=() if success else (f"accepted an invalid program: {MARKUP}",),
    )
    paid = stages if strategy == INITIAL else stages[1:]
    row = RolloutRow(
        key=compute_digest(strategy, name, draw),
        strategy=strategy.digest,
        task=compute_digest(name),
        draw=draw,
        purpose=purpose,
        challenger=challenger,
        success=success,
        usd=0.02 * len(paid),
        started=1.79e9,
        seconds=2.5,
        synthesis=Synthesis(suite=suite, status="validated", stages=uses),
        outcome=outcome,
    )
    return [*paid, ChargeRow(key=row.key, usd=row.usd), row]


def create_challenger_row(number, strategy, fate):
    return ChallengerRow(
        key=str(number),
        number=number,
        parent=INITIAL.digest,
        strategy=strategy and strategy.digest,
        component="lessons",
        summary=f"add a lesson: {strategy.lessons[0].do}" if strategy else "add nothing",
        reason=MARKUP,
        fate=fate,
        wins=int(fate == "kept"),
        losses=int(fate == "dropped"),
        development=3 if fate == "kept" else None,
        lesson="",
        spend=0.1 * number,
    )


def create_start_rows(model_kind="simulated"):
    facts = RunMetadata(
        name="sample",
        model=model_kind,
        model_kind=model_kind,
        objective="joint_success",
        initial=INITIAL.digest,
        identity={},
        settings={"seed": 0, "budget": {"usd": 5}},
    )
    return [
        RunMetadataRow(key="run", value=facts.model_dump(mode="json")),
        create_task_row("alpha/first", "proposal"),
        *(StrategyRow(key=strategy.digest, strategy=strategy) for strategy in (INITIAL, LOSER, WINNER)),
    ]


def create_search_rows():
    return [
        *create_rollout_rows(INITIAL, "alpha/first", "explore", False),
        DevelopmentScoreRow(key="0", strategy=INITIAL.digest, successes=4, tasks=10, spend=0.04),
        *create_rollout_rows(LOSER, "alpha/first", "screen", False, challenger=1),
        create_challenger_row(1, LOSER, "dropped"),
        create_challenger_row(2, None, "invalid"),
        *create_rollout_rows(WINNER, "alpha/first", "screen", True, challenger=3),
        create_challenger_row(3, WINNER, "kept"),
        DevelopmentScoreRow(key="1", strategy=WINNER.digest, successes=7, tasks=10, spend=0.08),
    ]


def create_gate_rows(results=GATE_RESULTS, **changes):
    rows = [RunMetadataRow(key="winner", value=WINNER.digest)]
    for number, (before, after) in enumerate(results):
        name = f"{'alpha' if number % 2 else 'beta'}/task{number}"
        rows += [
            create_task_row(name, "validation"),
            *create_rollout_rows(INITIAL, name, "gate", before),
            *create_rollout_rows(WINNER, name, "gate", after),
        ]
    decision = decide([(Score(before), Score(after)) for before, after in results]).model_copy(update=changes)
    return [*rows, RunMetadataRow(key="gate", value=decision.model_dump(mode="json"))]


def write_external_agent_run(ledger):
    """Write a released run with Markdown strategies, whose two rollouts have one stage each."""
    metadata, *_ = create_start_rows()
    task = create_task_row("alpha/first", "validation").model_copy(update={"instruction": "Clamp a value."})
    strategies = {"initial": MARKDOWN_INITIAL, "winner": MARKDOWN_WINNER}
    ledger.add(
        RunMetadataRow(key="run", value=metadata.value | {"agent": "claude_code", "initial": MARKDOWN_INITIAL.digest}),
        task,
        *(StrategyRow(key=strategy.digest, strategy=strategy) for strategy in strategies.values()),
        create_challenger_row(1, WINNER, "kept").model_copy(
            update={"parent": MARKDOWN_INITIAL.digest, "strategy": MARKDOWN_WINNER.digest}
        ),
        RunMetadataRow(key="winner", value=MARKDOWN_WINNER.digest),
        create_gate_rows()[-1],
    )
    for key, strategy in strategies.items():
        stage = StageResult(key=key, stage="agent", round=1, calls=(CALL_USAGE,) * 2, output={}, transcript=TRANSCRIPT)
        LedgerStageCache(ledger, task.key).put(stage)
        *_, row = create_rollout_rows(strategy, task.task_id, "gate", key == "winner")
        stages = (StageUse(key=key, stage="agent", round=1, usage=stage.usage),)
        ledger.add(row.model_copy(update={"synthesis": row.synthesis.model_copy(update={"stages": stages})}))
