"""Generates programs with one plausible fault each, in any language that has a grammar."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from more_itertools import interleave_longest
from tree_sitter import Node, Parser, Tree

from rsi.programs.loop_conditions import find_loop_control_nodes
from rsi.programs.mutation_operators import CALLS, DYNAMIC_OPERATORS, STRINGS, TYPE_SAFE_OPERATORS, get_callee_name
from rsi.programs.syntax import (
    LineRange,
    count_errors,
    get_node_lines,
    get_node_text,
    is_comment_or_docstring,
    load_grammar,
    overlaps_lines,
    parse_source,
    walk_nodes,
)

_DECLARATIVE = re.compile(
    r"type|type_annotation|type_arguments|type_parameters|template_argument_list|decorator|(marker_)?annotation"
    r"|(future_)?import_\w+|use_declaration|preproc_\w+|attribute_item|case_pattern|assert_statement"
)
_ERROR_REPORTING_CALL = re.compile(
    r"(\w*(Error|Exception|Warning)|warn|Errorf|errors\.New|Err|expect|panic|(log|logger|logging)\.\w+)$"
)
_MESSAGE_ASSIGNMENT = re.compile(r"\w*(msg|message|error|err|warning)\s*\+?=", re.IGNORECASE)


@dataclass(frozen=True)
class Mutant:
    source: str  # the whole file
    operator: str
    line: int


@dataclass(frozen=True)
class _Edit:
    node: Node
    replacement: str
    operator: str


def mutants(
    source: str, language: str, *, lines: LineRange | None = None, seed: int = 0, limit: int = 20
) -> list[Mutant]:
    """Return up to `limit` distinct mutants that parse. Operators alternate, and a higher limit only appends."""
    tree = parse_source(source, language)
    edits = _interleave_by_operator(_generate_edits(tree.root_node, language, lines), random.Random(seed))
    return list(islice(_apply_edits(source, language, tree, edits), limit))


def _generate_edits(root: Node, language: str, lines: LineRange | None) -> Iterator[_Edit]:
    lines = lines or get_node_lines(root)
    operators = TYPE_SAFE_OPERATORS | (DYNAMIC_OPERATORS if language in ("python", "javascript") else {})
    protected: set[Node] = set()
    for node in walk_nodes(
        root, lambda node: not overlaps_lines(node, lines) or node in protected or _is_excluded(node)
    ):
        protected.update(find_loop_control_nodes(node))
        if get_node_lines(node)[0] < lines[0]:
            continue
        for label, operator in operators.items():
            if label == "drop_statement" and any(descendant in protected for descendant in walk_nodes(node)):
                continue
            for replacement in operator(node):
                yield _Edit(node, replacement, label)


def _is_excluded(node: Node) -> bool:
    """Return whether `node` is a declaration, comment or error message, where a change is not a behavioural fault."""
    if not node.is_named:
        return False
    if node.is_error or is_comment_or_docstring(node) or _DECLARATIVE.fullmatch(node.type):
        return True
    if node.parent and node.parent.type in ("raise_statement", "throw_statement"):
        return True
    if node.type in CALLS:
        return bool(_ERROR_REPORTING_CALL.search(get_callee_name(node)))
    if node.type == "expression_statement" and _MESSAGE_ASSIGNMENT.match(get_node_text(node)):
        return any(descendant.type in STRINGS for descendant in walk_nodes(node))
    return False


def _interleave_by_operator(edits: Iterator[_Edit], rng: random.Random) -> Iterator[_Edit]:
    by_operator = defaultdict(list)
    for edit in edits:
        by_operator[edit.operator].append(edit)
    queues = list(by_operator.values())
    rng.shuffle(queues)
    for queue in queues:
        rng.shuffle(queue)
    return interleave_longest(*queues)


def _apply_edits(source: str, language: str, tree: Tree, edits: Iterator[_Edit]) -> Iterator[Mutant]:
    """Yield one mutant per edit, skipping duplicates and those that add syntax errors."""
    data, parser, errors = source.encode(), Parser(load_grammar(language)), count_errors(tree.root_node)
    seen = {data}
    for edit in edits:
        start, end, new = edit.node.start_byte, edit.node.end_byte, edit.replacement.encode()
        mutated = data[:start] + new + data[end:]
        if mutated in seen:
            continue
        seen.add(mutated)
        # Parsing again only what changed keeps a large file quick.
        edited, stop = tree.copy(), start + len(new)
        point = (mutated.count(b"\n", 0, stop), stop - mutated.rfind(b"\n", 0, stop) - 1)
        edited.edit(start, end, stop, edit.node.start_point, edit.node.end_point, point)
        if count_errors(parser.parse(mutated, edited).root_node) <= errors:
            yield Mutant(mutated.decode(), edit.operator, get_node_lines(edit.node)[0])
