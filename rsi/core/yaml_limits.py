"""Limits on user-supplied YAML, checked in linear time before any alias is expanded."""

import math
from typing import Any

import yaml

MAX_DEPTH = 20
MAX_ALIASED_NODES = 10_000
CHARACTERS_PER_NODE = 100  # a long scalar counts as several nodes


def check_yaml_limits(text: str) -> None:
    """Raise YAMLError if `text` is malformed, nests too deeply, or has aliases that expand too far."""
    anchor_sizes: dict[str | None, float] = {}
    open_collections: list[tuple[str | None, float]] = []  # each one's anchor, and node_count at its start
    node_count = aliased_count = 0.0
    for event in yaml.parse(text, yaml.SafeLoader):
        match event:
            case yaml.CollectionStartEvent():
                open_collections.append((event.anchor, node_count))
                anchor_sizes[event.anchor] = math.inf  # an alias inside its own anchor expands without end
                node_count += 1
            case yaml.CollectionEndEvent():
                anchor, start_count = open_collections.pop()
                anchor_sizes[anchor] = node_count - start_count
            case yaml.ScalarEvent():
                anchor_sizes[event.anchor] = 1 + len(event.value) // CHARACTERS_PER_NODE
                node_count += anchor_sizes[event.anchor]
            case yaml.AliasEvent():
                size = anchor_sizes.get(event.anchor, 0)  # the loader reports an undefined alias
                node_count, aliased_count = node_count + size, aliased_count + size
        if len(open_collections) > MAX_DEPTH or aliased_count > MAX_ALIASED_NODES:
            assert event.start_mark is not None  # the parser marks every event
            raise yaml.YAMLError(
                f"line {event.start_mark.line + 1}: past the limit of {MAX_DEPTH} levels of nesting "
                f"or {MAX_ALIASED_NODES:,} nodes expanded from aliases"
            )


def load_yaml(text: str, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> Any:
    check_yaml_limits(text)
    return yaml.load(text, loader)
