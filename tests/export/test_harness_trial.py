"""What the agents for Harbor and TestPrism take from a frozen file."""

import pytest

from rsi.core.errors import InputError
from rsi.export.harness_trial import HarnessTrial, TrialOptions
from rsi.models.terms import Terms
from strategy_schema.frozen import Frozen
from strategy_schema.strategy import Strategy
from tests.support.provider import KEY


@pytest.fixture
def frozen(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    names = dict.fromkeys(["initial", "winner", "prompts_digest", "model", "model_kind", "objective"], "x")
    terms = {"pairs": 2, "allowance": 1_500_000}
    record = Frozen(
        strategy=Strategy(rounds=3), simulated=False, terms=terms, splits={}, gate=None, shaped_by=(), **names
    )
    record.save(tmp_path / "frozen.json")
    return tmp_path / "frozen.json"


def create_trial(path, **options):
    return HarnessTrial(
        TrialOptions.pop_from_arguments(
            "anthropic/claude-sonnet-4-6", {"strategy": str(path), "budget_usd": "1", **options}
        )
    )


def test_trial_uses_frozen_terms_unless_overridden(frozen):
    trial = create_trial(frozen)
    assert (trial.strategy, trial.terms) == (Strategy(rounds=3), Terms(pairs=2, allowance=1_500_000))
    assert create_trial(frozen, pairs="1").terms == Terms(pairs=1, allowance=1_500_000)


def test_trial_replaces_an_insufficient_frozen_allowance_and_logs_it(frozen, caplog):
    assert create_trial(frozen, pairs="5").terms == Terms(pairs=5)
    assert "terms.allowance=1500000" in caplog.text


def test_trial_refuses_an_insufficient_allowance_option(frozen):
    with pytest.raises(InputError, match=r"terms.allowance=300000 .* the minimum is 1320000"):
        create_trial(frozen, allowance="300000")


def test_trial_refuses_an_altered_frozen_file(frozen):
    frozen.write_text(frozen.read_text().replace("1500000", "1900000"))
    with pytest.raises(InputError, match="was altered"):
        create_trial(frozen)


def test_trial_refuses_a_markdown_strategy(tmp_path):
    (tmp_path / "AGENTS.md").write_text("## Tests\n\nTest each bound.\n")
    with pytest.raises(InputError, match=r"AGENTS.md: is a Markdown strategy, .* only the built-in engine"):
        create_trial(tmp_path / "AGENTS.md")
