"""LiteLLM's bundled model catalog, read without importing LiteLLM, which takes seconds."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

MODEL_FAMILIES = ("opus", "sonnet", "haiku")


def resolve_model_name(name: str) -> str:
    """Return the full name of the newest listed model if `name` is in MODEL_FAMILIES, else `name`."""
    if name not in MODEL_FAMILIES:
        return name
    # Dated snapshots do not match. LiteLLM's own `-latest` aliases are not used, since they lag behind its list.
    pattern = re.compile(rf"claude-{name}-(\d+)(?:-(\d{{1,2}}))?")
    matches = filter(None, map(pattern.fullmatch, _load_catalog()))
    return "anthropic/" + max(matches, key=lambda match: (int(match[1]), int(match[2] or 0)))[0]


def get_catalog_entry(name: str) -> dict[str, Any]:
    """Return the entry for `name`, with or without its provider prefix, or {} if it is not listed."""
    if name in _load_catalog():
        return _load_catalog()[name]
    if match := re.fullmatch(r"openrouter/(anthropic/claude-[\w.-]+)", name):
        return get_catalog_entry(match[1].replace(".", "-"))  # OpenRouter has Anthropic's prices, with 4.6 for 4-6
    prefix, _, model_name = re.sub(r"^bedrock/(converse|invoke)/", "bedrock/", name).partition("/")
    entry = _load_catalog().get(model_name, {})
    return entry if _get_listed_provider(entry) == prefix else {}


def get_provider(name: str) -> str | None:
    return name.partition("/")[0] if "/" in name else _get_listed_provider(get_catalog_entry(name)) or None


def get_key_variable(provider: str) -> str | None:
    """Return the conventional API key variable of `provider`, or None if it is not listed."""
    if provider_entry := _read_litellm_json("llms/openai_like/providers.json").get(provider):
        return str(provider_entry["api_key_env"])
    return f"{provider.upper()}_API_KEY" if provider in map(_get_listed_provider, _load_catalog().values()) else None


def _get_listed_provider(entry: dict[str, Any]) -> str:
    """Return the provider prefix, without a subdivision as in `bedrock_converse` or `vertex_ai-language-models`."""
    return re.sub(r"_converse$|(?<=^vertex_ai)-.*", "", entry.get("litellm_provider", ""))


def _load_catalog() -> dict[str, dict[str, Any]]:
    return _read_litellm_json("model_prices_and_context_window_backup.json")


@cache
def _read_litellm_json(relative_path: str) -> dict[str, dict[str, Any]]:
    spec = find_spec("litellm")
    assert spec and spec.origin
    entries: dict[str, dict[str, Any]] = json.loads((Path(spec.origin).parent / relative_path).read_bytes())
    return entries
