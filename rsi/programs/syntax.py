"""Syntax trees for the supported languages, and line differences between two texts."""

import importlib
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from functools import cache, lru_cache
from pathlib import PurePosixPath

from tree_sitter import Language, Node, Parser, Tree

LineRange = tuple[int, int]  # the first and the last, counted from 1

SUFFIXES = {
    "python": (".py",),
    "javascript": (".js", ".mjs", ".cjs", ".jsx"),
    "typescript": (".ts", ".mts", ".cts"),
    "tsx": (".tsx",),
    "java": (".java",),
    "cpp": (".cpp", ".cc", ".cxx", ".hpp", ".hh", ".h", ".c"),
    "go": (".go",),
    "rust": (".rs",),
}
FUNCTIONS = {"function_definition", "function_declaration", "method_definition", "method_declaration"}
FUNCTIONS |= {"function_item", "function_expression", "arrow_function"}


def detect_language(path: str) -> str | None:
    suffix = PurePosixPath(path).suffix.lower()
    return next((language for language, suffixes in SUFFIXES.items() if suffix in suffixes), None)


@cache
def load_grammar(language: str) -> Language:
    if language not in SUFFIXES:
        raise ValueError(f"no grammar for {language!r}; there is one for {', '.join(SUFFIXES)}")
    if language in ("typescript", "tsx"):
        return Language(getattr(importlib.import_module("tree_sitter_typescript"), f"language_{language}")())
    return Language(importlib.import_module(f"tree_sitter_{language}").language())


def parse_source(source: str, language: str) -> Tree:
    """Return a new copy of the syntax tree, since tree-sitter trees cannot be shared between threads."""
    return _parse_cached(source, language).copy()


@lru_cache(maxsize=8)  # the miner asks about each function of a file in turn
def _parse_cached(source: str, language: str) -> Tree:
    return Parser(load_grammar(language)).parse(source.encode())


def walk_nodes(root: Node, skip: Callable[[Node], bool] = lambda node: False) -> Iterator[Node]:
    """Yield nodes in source order, omitting each subtree whose root satisfies `skip`."""
    stack = [root]
    while stack:
        node = stack.pop()
        if not skip(node):
            yield node
            stack.extend(reversed(node.children))


def count_errors(root: Node) -> int:
    """Count syntax errors. A grammar may report some in valid code, such as a macro, so compare two counts."""
    nodes = walk_nodes(root, lambda node: not node.has_error)
    # Python's grammar reports the keyword of `lazy import` as an error, and parses the statement after it.
    return sum(node.is_missing or (node.is_error and node.text != b"lazy") for node in nodes)


def get_node_text(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def get_node_lines(node: Node) -> LineRange:
    return node.start_point[0] + 1, node.end_point[0] + 1


def overlaps_lines(node: Node, lines: LineRange) -> bool:
    first, last = get_node_lines(node)
    return first <= lines[1] and last >= lines[0]


def is_comment_or_docstring(node: Node) -> bool:
    if node.type == "expression_statement" and node.named_child_count == 1:
        return node.named_children[0].type in ("string", "concatenated_string")
    return node.type.endswith("comment")


def expand_to_functions(source: str, language: str, lines: LineRange) -> LineRange:
    """Return `lines`, extended to include every function that overlaps them."""
    first, last = lines
    nodes = walk_nodes(parse_source(source, language).root_node, lambda node: not overlaps_lines(node, lines))
    spans = [get_node_lines(node) for node in nodes if node.type in FUNCTIONS]
    return min([first, *(start for start, _ in spans)]), max([last, *(end for _, end in spans)])


def find_changed_lines(before: str, after: str) -> LineRange | None:
    """Return the lines of `after` from its first to its last difference; for a deletion, the two adjacent lines."""
    if before == after:
        return None
    old, new = before.split("\n"), after.split("\n")
    head, tail = count_common_ends(old, new)
    first, last = head + 1, len(new) - tail
    return (first, last) if first <= last else (max(last, 1), min(first, len(new)))


def diff_sequences(old: list[str], new: list[str]) -> list[tuple[range, range]]:
    """Return each removed index range of `old` with the range of `new` that replaces it. Either may be empty."""
    head, tail = count_common_ends(old, new)  # spares the matcher most of a large file
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    return [
        (range(head + old_start, head + old_end), range(head + new_start, head + new_end))
        for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        if tag != "equal"
    ]


def count_common_ends(old: list[str], new: list[str]) -> tuple[int, int]:
    """Return the lengths of the common prefix and of the common suffix, which do not overlap."""
    min_length = min(len(old), len(new))
    head = next((index for index in range(min_length) if old[index] != new[index]), min_length)
    tail = next((index for index in range(min_length - head) if old[-1 - index] != new[-1 - index]), min_length - head)
    return head, tail
