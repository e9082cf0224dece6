import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from rsi.core.errors import InputError
from rsi.models.budget import Budget
from rsi.models.preflight import check_model
from rsi.models.prices import compute_cost, compute_max_cost, find_prices
from rsi.models.protocol import TokenUsage
from rsi.models.settings import ModelSettings, TokenPrices
from rsi.runs.model_factory import open_model

TIERED = TokenPrices(
    input=3, output=15, cache_read=0.3, cache_write=3.75, above={200_000: TokenPrices(input=6, output=22.5)}
)


@pytest.mark.parametrize("name", ["anthropic/claude-opus-4-6", "claude-opus-4-6"])
def test_find_prices_accepts_a_name_with_or_without_the_provider(name):
    assert find_prices(ModelSettings(name=name)) == TokenPrices(input=5, output=25, cache_read=0.5, cache_write=6.25)


@pytest.mark.parametrize("name", ["openai/unheard-of", "ollama/llama3", "hosted_vllm/claude-opus-4-6"])
@pytest.mark.parametrize("cap", [5, None])
def test_open_model_rejects_an_unknown_price(name, cap):
    settings = ModelSettings(name=name, api_base="http://127.0.0.1:1")
    assert find_prices(settings) is None
    with pytest.raises(InputError, match=r"model\.prices="):
        open_model(settings, Budget(cap))


def test_compute_cost_uses_the_tier_of_a_long_prompt():
    assert compute_cost(TIERED, TokenUsage(input_tokens=200_000)) == pytest.approx(0.6)
    assert compute_cost(TIERED, TokenUsage(input_tokens=300_000, output_tokens=1000)) == pytest.approx(1.8225)


@given(*[st.integers(0, 150_000)] * 5)
def test_compute_max_cost_bounds_compute_cost(uncached, read, written, output, slack):
    total = uncached + read + written
    usage = TokenUsage(input_tokens=total, cache_read_tokens=read, cache_write_tokens=written, output_tokens=output)
    assert compute_cost(TIERED, usage) <= compute_max_cost(TIERED, total + slack, output) + 1e-12


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"temperature": 0.2}, "model.temperature has no meaning for a simulated model"),
        ({"name": "anthropic/claude-opus-4-6", "effect": False}, "model.effect"),
        ({"name": "recorded"}, "model.recording"),
    ],
)
def test_check_model_rejects_inapplicable_settings(settings, cause):
    with pytest.raises(InputError, match=cause):
        check_model(ModelSettings(**settings))


@pytest.mark.parametrize(
    "settings",
    [{"api_key": "hunter2"}, {"api_base": "https://me:hunter2@example.org"}, {"api_base": "http://a/?key=hunter2"}],
)
def test_model_settings_rejects_a_key_without_echoing_it(settings):
    with pytest.raises(ValidationError) as raised:
        ModelSettings(**settings)
    assert "hunter2" not in str(raised.value)
