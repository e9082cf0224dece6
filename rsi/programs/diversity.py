"""The structural distance between two programs: the Jaccard distance between the syntax that each changed."""

from collections import defaultdict
from hashlib import blake2b

from tree_sitter import Node

from rsi.programs.syntax import (
    LineRange,
    count_common_ends,
    count_errors,
    diff_sequences,
    get_node_lines,
    get_node_text,
    is_comment_or_docstring,
    overlaps_lines,
    parse_source,
    walk_nodes,
)

Features = frozenset[str]


def features(before: str, after: str, language: str) -> Features | None:
    """Return hashes of the subtrees that a change added or only deleted, or None if it adds a syntax error.

    Node types, child order, operators and literals count. Names, comments, docstrings, brackets and spacing do not.
    """
    old, new = parse_source(before, language).root_node, parse_source(after, language).root_node
    if count_errors(new) > count_errors(old):
        return None
    old_text, new_text = before.split("\n"), after.split("\n")
    head, tail = count_common_ends(old_text, new_text)  # so that a small change to a large file is quick
    old_code = _tokenize_lines(old, (head + 1, len(old_text) - tail))
    new_code = _tokenize_lines(new, (head + 1, len(new_text) - tail))
    deleted, added = _diff_line_numbers(old_code, new_code)
    return frozenset(_hash_subtrees(new, added) | {f"-{feature}" for feature in _hash_subtrees(old, deleted)})


def distance(a: Features | None, b: Features | None) -> float | None:
    """Return the Jaccard distance of `a` and `b`, or None if either is None."""
    if a is None or b is None:
        return None
    return 1 - len(a & b) / len(a | b) if a or b else 0.0


def _tokenize_lines(root: Node, lines: LineRange) -> dict[int, str]:
    """Map each line number in `lines` to its tokens, with comments dropped and identifiers replaced by `name`."""
    tokens = defaultdict(list)
    for node in walk_nodes(root, lambda node: is_comment_or_docstring(node) or not overlaps_lines(node, lines)):
        if _is_token(node):
            tokens[get_node_lines(node)[0]].append("name" if node.type.endswith("identifier") else get_node_text(node))
    return {line: " ".join(line_tokens) for line, line_tokens in tokens.items()}


def _is_token(node: Node) -> bool:
    # Python's grammar gives a string's text no node of its own when it holds an escape.
    return node.child_count == 0 or node.type == "string_content"


def _diff_line_numbers(old: dict[int, str], new: dict[int, str]) -> tuple[set[int], set[int]]:
    """Return the lines of `old` that were deleted without replacement, and the lines of `new` that differ."""
    old_lines, new_lines = list(old), list(new)
    changes = diff_sequences(list(old.values()), list(new.values()))
    deleted = {old_lines[index] for removed, inserted in changes if not inserted for index in removed}
    added = {new_lines[index] for _, inserted in changes for index in inserted}
    return deleted, added


def _get_first_code_line(node: Node) -> int:
    """Return the line of the first child of `node` that is not a comment or docstring."""
    return get_node_lines(next((child for child in node.children if not is_comment_or_docstring(child)), node))[0]


def _hash_subtrees(root: Node, lines: set[int]) -> set[str]:
    """Return a hash of each subtree that starts on one of `lines`. Children on other lines count by type only."""
    if not lines:
        return set()
    span = min(lines), max(lines)
    nodes = walk_nodes(root, lambda node: is_comment_or_docstring(node) or not overlaps_lines(node, span))
    hashes: dict[Node, str] = {}
    for node in reversed(
        [node for node in nodes if _get_first_code_line(node) in lines]
    ):  # children before their parent
        if node.type.endswith("identifier"):
            parts = ["name"]
        elif node.type == "parenthesized_expression" and node.named_child_count and node.named_children[0] in hashes:
            hashes[node] = hashes[node.named_children[0]]  # brackets around an expression do not count
            continue
        elif _is_token(node):
            parts = [node.type, get_node_text(node).replace("'", '"')]
        else:
            children = (child for child in node.children if not is_comment_or_docstring(child))
            parts = [node.type, *(hashes.get(child, child.type) for child in children)]
        hashes[node] = blake2b(repr(parts).encode(), digest_size=8).hexdigest()
    return {name for node, name in hashes.items() if node.is_named and node.parent}
