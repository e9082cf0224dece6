import pytest

from rsi.models import model_catalog
from rsi.models.model_catalog import MODEL_FAMILIES, get_catalog_entry, get_provider, resolve_model_name
from rsi.models.prices import find_prices
from rsi.models.settings import ModelSettings


@pytest.mark.parametrize(
    ("versions", "expected"),
    [(["4-6", "5", "4-8"], "5"), (["5-10", "5-9", "5"], "5-10"), (["4-1", "4-20250514", "4-1-20250805"], "4-1")],
)
def test_resolve_model_name_returns_the_highest_undated_version(versions, expected, monkeypatch):
    names = [*(f"claude-opus-{version}" for version in versions), "claude-sonnet-9", "azure_ai/claude-opus-9"]
    monkeypatch.setattr(model_catalog, "_load_catalog", lambda: {name: {} for name in names})
    assert resolve_model_name("opus") == f"anthropic/claude-opus-{expected}"


@pytest.mark.parametrize("family", MODEL_FAMILIES)
def test_model_settings_resolves_a_family_to_a_priced_model(family):
    settings = ModelSettings(name=family)
    assert settings.name.startswith(f"anthropic/claude-{family}-")
    assert find_prices(settings).output > 0
    assert ModelSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("name", "input_price"),
    [
        ("bedrock/us.anthropic.claude-opus-4-6-v1", 5.5),
        ("bedrock/converse/us.anthropic.claude-opus-4-6-v1", 5.5),
        ("vertex_ai/claude-opus-4-6", 5),
        ("openrouter/anthropic/claude-opus-4.6", 5),
    ],
)
def test_get_catalog_entry_finds_the_prices_and_caching_of_claude_at_other_providers(name, input_price):
    prices = find_prices(ModelSettings(name=name))
    assert (prices.input, prices.cache_read) == pytest.approx((input_price, input_price / 10))
    assert get_catalog_entry(name)["supports_prompt_caching"]


@pytest.mark.parametrize("name", ["openrouter/anthropic/claude-opus-99", "openrouter/anthropic/claude-opus-4.6:fast"])
def test_get_catalog_entry_does_not_guess_an_unknown_model_or_variant(name):
    assert get_catalog_entry(name) == {}


def test_get_provider_returns_the_prefix_for_a_name_without_one():
    assert get_provider("us.anthropic.claude-opus-4-6-v1") == "bedrock"
    assert get_provider("unlisted") is None
