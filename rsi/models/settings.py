"""Model settings. API keys are never settings: they come from the environment."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field

from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.models.model_catalog import get_provider, resolve_model_name
from rsi.models.protocol import ModelKind

_FIELDS_BY_MODEL_KIND: dict[ModelKind, set[str]] = {
    "simulated": {"effect", "prices"},
    "recorded": {"recording"},
    "live": {"api_base", "prices", "retries", "timeout", "concurrency", "temperature", "thinking", "context_tokens"},
}


def _validate_api_base(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be an address such as http://localhost:8080/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError("settings are saved, so the address may hold no password and no query")
    return url


ApiBase = Annotated[str, AfterValidator(_validate_api_base)]
ModelName = Annotated[str, Field(min_length=1), AfterValidator(resolve_model_name)]
ThinkingEffort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]


class TokenPrices(FrozenModel):
    """Dollars for a million tokens. A cached token with no price of its own costs as much as any other input."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)
    above: dict[int, TokenPrices] = {}  # for the whole of a call with more input tokens than the key


class ModelSettings(FrozenModel):
    model_config = ConfigDict(hide_input_in_errors=True)  # a key may have been typed here by mistake

    name: ModelName = "simulated"  # as LiteLLM names it, or a model family, "simulated" or "recorded"
    api_base: ApiBase | None = None
    prices: TokenPrices | None = None  # overrides LiteLLM's catalog
    retries: int = Field(default=8, ge=0)  # requests after the first
    timeout: float = Field(default=600, gt=0)  # seconds for one request
    concurrency: int = Field(default=64, ge=1)  # maximum number of requests in flight
    temperature: float | None = Field(default=None, ge=0, le=2)
    thinking: ThinkingEffort | None = None
    context_tokens: int | None = Field(default=None, ge=1024)  # Ollama's context window
    effect: bool = True  # whether a strategy changes how often the simulated model succeeds
    recording: Path | None = None

    @property
    def kind(self) -> ModelKind:
        kinds: dict[str, ModelKind] = {"simulated": "simulated", "recorded": "recorded"}
        return kinds.get(self.name, "live")

    @property
    def live_identity(self) -> str:
        """A digest of what a live model's replies depend on. It omits `api_base`, so a run resumes at a new address."""
        return compute_digest(self.name, self.temperature, self.thinking, self.context_tokens)

    @property
    def inapplicable_settings(self) -> list[str]:
        """The non-default settings that do not apply to this kind of model."""
        return sorted(set(self.model_dump(exclude_defaults=True)) - {"name"} - _FIELDS_BY_MODEL_KIND[self.kind])


class ProposerSettings(FrozenModel):
    """The settings in which the proposer's model differs from the model that writes suites."""

    model_config = ConfigDict(hide_input_in_errors=True)

    model: ModelName | None = None
    api_base: ApiBase | None = None
    prices: TokenPrices | None = None
    thinking: ThinkingEffort | None = None
    context_tokens: int | None = Field(default=None, ge=1024)

    def resolve_model(self, writer: ModelSettings) -> ModelSettings:
        """Return the proposer's model settings. Unset fields come from `writer` where they apply to both models."""
        name = self.model or writer.name
        inherited = {"retries", "timeout", "concurrency"}
        if name == writer.name:
            inherited = set(ModelSettings.model_fields)
        elif get_provider(name) == get_provider(writer.name):
            inherited |= {"api_base", "context_tokens"}
        overrides = self.model_dump(exclude={"model"}, exclude_none=True)
        return ModelSettings.model_validate(writer.model_dump(include=inherited) | overrides | {"name": name})
