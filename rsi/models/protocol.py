"""The model interface, with its request and response types."""

from typing import Any, Literal, Protocol

from rsi.core.frozen_model import FrozenModel

Message = dict[str, Any]  # OpenAI's chat format, as LiteLLM takes it
ModelKind = Literal["live", "simulated", "recorded"]


class ToolDefinition(FrozenModel):
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema


class ToolCall(FrozenModel):
    id: str
    name: str
    arguments: str  # raw model output, which may not be valid JSON


class TokenUsage(FrozenModel):
    calls: int = 0
    input_tokens: int = 0  # including cached tokens
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0

    def __add__(self, other: TokenUsage) -> TokenUsage:
        return TokenUsage(**{name: value + getattr(other, name) for name, value in self})


class ModelRequest(FrozenModel):
    messages: tuple[Message, ...]
    tools: tuple[ToolDefinition, ...] = ()
    max_tokens: int
    # Distinguishes otherwise equal requests, such as two samples. Never sent to a provider.
    draw: str = ""


class ModelResponse(FrozenModel):
    # Safe to send back as the next request's assistant turn: thinking blocks intact, invalid arguments replaced.
    message: Message
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    # A refusal and an overflowing context are the rollout's own result, not a fault of the provider.
    finish: Literal["stop", "length", "refusal", "overflow"] = "stop"
    usage: TokenUsage


class Model(Protocol):
    """Implementations are thread-safe."""

    @property
    def kind(self) -> ModelKind: ...

    @property
    def identity(self) -> str:
        """A digest of the model and of every setting that changes its replies. It holds no key."""

    def complete(self, request: ModelRequest) -> ModelResponse:
        """Return the reply. Raise InfrastructureError after the last retry, and BudgetExceededError at the cap."""
