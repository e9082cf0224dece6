"""Token prices and the cost of a call."""

import re
from typing import Any

from rsi.core.errors import InputError
from rsi.models.model_catalog import get_catalog_entry
from rsi.models.protocol import TokenUsage
from rsi.models.settings import ModelSettings, TokenPrices

NOTIONAL_PRICES = TokenPrices(input=3, output=15, cache_read=0.3, cache_write=3.75)  # of the simulated model
_CATALOG_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}


def find_prices(settings: ModelSettings) -> TokenPrices | None:
    """Return `settings.prices` if set, else the catalog's prices, or None if they are unknown."""
    if settings.prices:
        return settings.prices
    if settings.kind != "live":
        return NOTIONAL_PRICES if settings.kind == "simulated" else TokenPrices(input=0, output=0)
    entry = get_catalog_entry(settings.name)
    base_prices = _read_prices(entry, "")
    if not (base_prices.get("input") and base_prices.get("output")):
        return None  # the catalog also uses 0 for an unknown price
    tiers = [match for key in entry if (match := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key))]
    above = {int(tier[2]) * 1000: base_prices | _read_prices(entry, tier[1]) for tier in tiers}
    return TokenPrices.model_validate({**base_prices, "above": above})


def is_paid(settings: ModelSettings) -> bool:
    """Return whether calls cost real money. A live model with unknown prices counts as paid."""
    prices = find_prices(settings)
    return settings.kind == "live" and (prices is None or bool(prices.input or prices.output))


def require_prices(settings: ModelSettings, section: str = "model") -> TokenPrices:
    """Return the prices. If they are unknown, raise an InputError that names the `prices` setting of `section`."""
    if (prices := find_prices(settings)) is None:
        raise InputError(
            f"the price of {settings.name} is unknown. Check the name, or state dollars per million tokens: "
            f"'{section}.prices={{input:3,output:15}}' (0 and 0 for a model on your own machine)"
        )
    return prices


def compute_cost(prices: TokenPrices, usage: TokenUsage) -> float:
    """Return the cost in dollars of one call with `usage`."""
    thresholds = [threshold for threshold in prices.above if usage.input_tokens > threshold]
    tier = prices.above[max(thresholds)] if thresholds else prices
    uncached_tokens = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    return (
        max(uncached_tokens, 0) * tier.input
        + usage.cache_read_tokens * (tier.input if tier.cache_read is None else tier.cache_read)
        + usage.cache_write_tokens * (tier.input if tier.cache_write is None else tier.cache_write)
        + usage.output_tokens * tier.output
    ) / 1e6


def compute_max_cost(prices: TokenPrices, input_tokens: int, output_tokens: int) -> float:
    """Return an upper bound in dollars for a call within these token counts, whatever is cached."""
    tiers = [prices, *(tier for threshold, tier in prices.above.items() if input_tokens > threshold)]
    max_input_price = max(max(tier.input, tier.cache_read or 0, tier.cache_write or 0) for tier in tiers)
    return (input_tokens * max_input_price + output_tokens * max(tier.output for tier in tiers)) / 1e6


def _read_prices(entry: dict[str, Any], suffix: str) -> dict[str, float]:
    prices = {name: entry.get(key + suffix) for name, key in _CATALOG_KEYS.items()}
    return {name: round(price * 1e6, 9) for name, price in prices.items() if price is not None}
