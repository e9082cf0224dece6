"""The cache of replies requested outside the engine, so that a resumed run does not pay for them again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from rsi.core.files import write_text_atomically
from rsi.models.protocol import Model, ModelRequest, ModelResponse, TokenUsage

# Part of the key of a cached reply, and of what was built from it. Version 1 also cached truncated and empty replies.
REPLY_CACHE_VERSION = 2


class IncompleteReplyError(Exception):
    """The reply was truncated, empty or refused. It was not cached, so the next run requests it again."""


class ReplyStore(Protocol):
    def get(self, key: str, /) -> ModelResponse | None: ...

    def put(self, key: str, reply: ModelResponse, /) -> None: ...


@dataclass(frozen=True)
class _TextFileStore:
    """One file per key. A file holds only the text, so it cannot represent a refusal."""

    directory: Path

    def get(self, key: str) -> ModelResponse | None:
        if not (path := self.directory / key).is_file():
            return None
        text = path.read_text(encoding="utf-8")
        return ModelResponse(message={"role": "assistant", "content": text}, text=text, usage=TokenUsage())

    def put(self, key: str, reply: ModelResponse) -> None:
        if is_complete(reply):
            write_text_atomically(self.directory / key, _normalize_text(reply.text))


def is_complete(reply: ModelResponse) -> bool:
    return reply.finish == "stop" and bool(reply.text.strip() or reply.tool_calls)


def is_truncated_or_empty(reply: ModelResponse) -> bool:
    return not is_complete(reply) and reply.finish not in ("refusal", "overflow")


def request_cached_reply(store: ReplyStore, key: str, request_reply: Callable[[], ModelResponse]) -> ModelResponse:
    """Return the reply stored under `key`, or else `request_reply()`, which is stored unless truncated or empty."""
    if reply := store.get(key):
        return reply
    if not is_truncated_or_empty(reply := request_reply()):
        store.put(key, reply)
    return reply


def request_cached_text(model: Model, request: ModelRequest, cache_file: Path | None) -> str:
    """Return the text of the reply to `request`, cached in `cache_file`. Raise IncompleteReplyError if incomplete."""
    send = partial(model.complete, request)
    reply = request_cached_reply(_TextFileStore(cache_file.parent), cache_file.name, send) if cache_file else send()
    if not is_complete(reply):
        raise IncompleteReplyError(
            f"finish={reply.finish} with {len(reply.text)} characters of text, after {reply.usage.output_tokens} "
            f"output tokens of max_tokens={request.max_tokens}"
        )
    return _normalize_text(reply.text)


def _normalize_text(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\r\n", "\n")
