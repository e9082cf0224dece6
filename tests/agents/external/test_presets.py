"""The real agents, installed from their packages, against the loopback provider."""

import os

import pytest

from tests.support.cli import run_rsi
from tests.support.external_agents import LESSON, create_tiny_search, reply_as_model
from tests.support.provider import KEY, LoopbackProvider

optional = pytest.mark.skipif(not os.environ.get("RSI_TEST_ALL_AGENTS"), reason="set RSI_TEST_ALL_AGENTS=1")


@pytest.mark.parametrize(
    ("agent", "model"),
    [
        ("mini_swe_agent", "haiku"),
        pytest.param("claude_code", "haiku", marks=optional),
        pytest.param("codex", "openai/gpt-5.2", marks=optional),
    ],
)
def test_search_with_a_preset_releases_the_lesson_and_records_the_billed_spend(
    agent, model, isolated, tmp_path, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with LoopbackProvider(reply_as_model) as provider:
        overrides = [*create_tiny_search(tmp_path, provider.url, model), "search.width=2"]
        prices = "model.prices={input:1,output:5,cache_read:0.1,cache_write:2}"
        summary = run_rsi("search", f"agent={agent}", *overrides, prices, "--json").json
    assert provider.rejected == []
    assert (summary["gate"]["released"], summary["gate"]["wins"]) == (True, 5)
    assert LESSON in (tmp_path / "run" / "frozen.json").read_text()
    billed = provider.billed
    uncached_tokens = billed.input_tokens - billed.cache_read_tokens - billed.cache_write_tokens
    input_cost = uncached_tokens + 0.1 * billed.cache_read_tokens + 2 * billed.cache_write_tokens
    assert summary["spend"] == pytest.approx((input_cost + 5 * billed.output_tokens) / 1e6)
