"""A capable model's replies to the engine's requests, replayed through the real client."""

import json
from pathlib import Path

import pytest

from rsi.models.budget import Budget
from rsi.models.settings import ModelSettings
from rsi.models.terms import Terms
from rsi.runs.model_factory import open_model
from rsi.scoring.score import score
from rsi.simulation.request_parser import parse_request
from rsi.synthesis.engine import Engine
from rsi.tasks.load import load_tasks
from strategy_schema.presets import PRESETS
from tests.support.provider import KEY, LoopbackProvider, ProviderReply
from tests.support.sample_tasks import write_records


@pytest.mark.parametrize("name", ["initials", "modes"])
def test_synthesize_achieves_joint_success_from_a_replayed_transcript(isolated, tmp_path, monkeypatch, name):
    transcript = json.loads((Path(__file__).parent / "transcripts" / f"{name}.json").read_text())
    [task] = load_tasks(write_records(tmp_path / "task.jsonl", transcript["task"])).tasks
    turns = transcript["turns"]

    def replay(request):
        """By stage and author rather than by the prompt's text, so that rewording a prompt needs no new transcript."""
        parsed = parse_request(request)
        turn = next(turn for turn in turns if (turn["stage"], turn["author"]) == (parsed.stage, parsed.author))
        turns.remove(turn)
        return ProviderReply(turn["text"], turn["calls"])

    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with LoopbackProvider(replay) as provider:
        model = open_model(ModelSettings(name="anthropic/claude-opus-4-6", api_base=provider.url), Budget(5))
        synthesis = Engine(model, isolated, Terms()).synthesize(PRESETS["improved"], task.view, draw=0)
    assert (synthesis.status, turns) == ("validated", [])
    assert score(isolated, task, synthesis.suite).joint_success
