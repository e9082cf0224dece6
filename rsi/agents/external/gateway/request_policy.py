"""Keeps a request off the web, and its price within the reservation."""

import re
from typing import Any

from rsi.agents.external.gateway.protocol import InvalidRequestError, JsonObject

# Each selects a surcharge, more completions or other models. The request has the same meaning without it.
_REMOVED_FIELDS = ("service_tier", "speed", "inference_geo", "prediction", "best_of", "fallbacks", "models", "provider")
_FORBIDDEN_FIELDS = {
    **dict.fromkeys(
        ("mcp_servers", "container", "web_search_options", "search_parameters", "enable_search", "plugins"),
        "it enables a provider-side tool",
    ),
    **dict.fromkeys(
        ("previous_response_id", "conversation", "prompt", "background"),
        "it refers to state at the provider, whose cost has no bound; send the whole conversation",
    ),
    **dict.fromkeys(("audio", "multi_agent"), "its cost has no bound"),
}
_DEFINED_TOOL_TYPES = ("function", "custom", "namespace")
_BUILTIN_CLIENT_TOOL_TYPE = re.compile(r"(bash|text_editor|computer|memory)_\d{8}|local_shell|apply_patch")
_MEDIA_TYPES = ("image", "image_url", "input_image", "document", "file", "input_file", "video_url")
_AGENT_DEFINED_FIELDS = ("input", "arguments", "parameters", "input_schema", "input_examples", "function", "format")


def apply_policy(body: JsonObject) -> bool:
    """Remove surcharges from `body` in place, and raise InvalidRequestError for what is forbidden.

    Return whether `body` may have more input tokens than bytes, as it may with an image or a built-in tool.
    """
    for name, reason in _FORBIDDEN_FIELDS.items():
        if body.get(name) not in (None, False, []):
            raise InvalidRequestError(f"the gateway refuses `{name}`: {reason}")
    if body.get("n") not in (None, 1):
        raise InvalidRequestError(f"the gateway requires `n` to be 1, got {body['n']}")
    context_edits = body.get("context_management") or []
    for edit in context_edits.get("edits", ()) if isinstance(context_edits, dict) else context_edits:
        if not edit["type"].startswith("clear_"):  # compaction samples again, beyond the output limit
            raise InvalidRequestError(f"the gateway refuses `context_management` of type {edit['type']}")
    for name in _REMOVED_FIELDS:
        body.pop(name, None)
    if isinstance(body.get("reasoning"), dict):
        body["reasoning"].pop("mode", None)
    top_level = {name: body.get(name) for name in ("tools", "cache_control", "system", "messages")}
    return _check_value([top_level, body.get("input")])


def _check_value(value: Any) -> bool:
    """Apply the policy to each object in `value`. Return whether any may have more tokens than bytes."""
    if isinstance(value, list):
        return sum(map(_check_value, value)) > 0
    if not isinstance(value, dict):
        return False
    value_type = value.get("type")
    if value.get("file_id") or value_type in ("item_reference", "input_audio") or value.keys() == {"id"}:
        raise InvalidRequestError("the gateway refuses audio, and files and items that are stored at the provider")
    if isinstance(value.get("cache_control"), dict):
        value["cache_control"].pop("ttl", None)  # a one-hour cache write has a higher price
    has_hidden_tokens = sum(map(_check_tool, value.get("tools") or ())) > 0 or value_type in _MEDIA_TYPES
    has_hidden_tokens |= value_type == "reasoning" and not value.get("encrypted_content")
    for name, child in value.items():
        if isinstance(child, str):
            is_url = name == "url" or name.endswith("_url") or (name == "file_data" and ":" in child)
            if is_url and not child.startswith("data:"):
                raise InvalidRequestError(f"the gateway refuses a URL in `{name}`: send the content inline")
        elif name not in _AGENT_DEFINED_FIELDS:
            has_hidden_tokens |= _check_value(child)
    return has_hidden_tokens


def _check_tool(tool: JsonObject) -> bool:
    """Raise InvalidRequestError unless the agent runs `tool`. Return whether the provider supplies its definition."""
    tool_type = tool.get("type") or "custom"
    if tool_type in _DEFINED_TOOL_TYPES or (tool_type == "tool_search" and tool.get("execution") == "client"):
        return False
    is_local_shell = tool_type == "shell" and (tool.get("environment") or {}).get("type") == "local"
    if is_local_shell or _BUILTIN_CLIENT_TOOL_TYPE.fullmatch(tool_type):
        return True
    raise InvalidRequestError(f"the gateway refuses the provider-side tool of type {tool_type}")
