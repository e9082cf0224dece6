import pytest

from rsi.core.errors import InputError
from rsi.models.model_catalog import resolve_model_name
from rsi.models.settings import ModelSettings, ProposerSettings
from rsi.runs.overrides import compose
from rsi.runs.settings import Settings

WRITER = ModelSettings(
    name="haiku", api_base="http://127.0.0.1:1", prices={"input": 1, "output": 2}, retries=2, thinking="low"
)


@pytest.mark.parametrize(
    ("proposer", "expected"),
    [
        ({}, WRITER),
        ({"model": "haiku", "thinking": "high"}, WRITER.model_copy(update={"thinking": "high"})),
        ({"model": "opus"}, ModelSettings(name="opus", api_base=WRITER.api_base, retries=2)),
        ({"model": "openai/other"}, ModelSettings(name="openai/other", retries=2)),
    ],
)
def test_resolve_model_inherits_only_the_settings_that_apply_to_both_models(proposer, expected):
    assert ProposerSettings(**proposer).resolve_model(WRITER) == expected


@pytest.mark.parametrize("overrides", [["proposer.model=opus"], ["model=opus", "proposer.model=simulated"]])
def test_compose_refuses_a_live_model_beside_a_simulated_one(overrides):
    with pytest.raises(InputError, match="two live models"):
        compose(Settings, overrides)


def test_compose_refuses_a_key_in_the_proposers_address():
    with pytest.raises(InputError, match="no password") as raised:
        compose(Settings, ["model=opus", "proposer.api_base=http://me:hunter2@127.0.0.1:1"])
    assert "hunter2" not in str(raised.value)


def test_require_budget_raises_for_a_paid_proposer_beside_a_free_writer():
    assert not compose(Settings, ["model=ollama"]).is_paid
    with pytest.raises(InputError, match=r"claude-opus.* is a paid model"):
        compose(Settings, ["model=ollama", "proposer.model=opus"]).require_budget()


def test_compose_replaces_both_models_of_the_small_experiment_when_model_is_overridden():
    default = compose(Settings, ["+experiment=small"])
    assert [model.name for model in default.models.values()] == [
        resolve_model_name("haiku"),
        resolve_model_name("opus"),
    ]
    local = compose(Settings, ["+experiment=small", "model=ollama"])
    assert local.proposer_model == local.model


def test_compose_pins_the_paper_experiment_but_not_the_opus_one():
    paper, opus = (compose(Settings, [f"+experiment={name}"]) for name in ("paper", "opus"))
    assert (paper.model.name, paper.objective) == ("anthropic/claude-opus-4-6", "reference_acceptance")
    assert paper.search == compose(Settings, ["search=paper", "tasks=full"]).search
    assert (opus.model.name, opus.objective, opus.search.method) == (resolve_model_name("opus"), "auto", "ours")
