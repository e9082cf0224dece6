"""Behaviour-preserving refactorings.

Each rule takes a node and a Rewriter, and returns replacement text, or None if it does not apply. Unusual programs
(a variable named `list`) can make a rule change behaviour, so callers must test each result.
"""

import random
import re
from collections.abc import Callable

from tree_sitter import Node

from rsi.programs.mutation_operators import (
    BINARY,
    CALLS,
    NUMBERS,
    UPDATES,
    get_call_arguments,
    get_callee_name,
    get_condition,
)
from rsi.programs.syntax import (
    LineRange,
    get_node_lines,
    get_node_text,
    is_comment_or_docstring,
    overlaps_lines,
    parse_source,
    walk_nodes,
)

MAX_DEPTH = 60
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!=", "===": "===", "!==": "!=="}
_OPPOSITE = {"==": "!=", "!=": "==", "===": "!==", "!==": "===", "is": "is not", "is not": "is"}
_OPPOSITE |= {"in": "not in", "not in": "in"}
_DUAL = {"and": "or", "or": "and", "&&": "||", "||": "&&"}


class Rewriter:
    def __init__(self, source: str, language: str, lines: LineRange, rng: random.Random) -> None:
        self.is_python = language == "python"
        self._data, self._lines, self._rng = source.encode(), lines, rng
        self._rules = [rule for rule in GENERIC_RULES + (PYTHON_RULES if self.is_python else ()) if rng.random() < 0.75]
        self._name_count = self._depth = 0

    def rewrite(self, node: Node | None) -> str:
        """Return the text of `node` after applying randomly selected rules to it and its descendants."""
        if node is None or not overlaps_lines(node, self._lines) or self._depth > MAX_DEPTH:
            return get_node_text(node)
        if is_comment_or_docstring(node) or node.type in ("string", "type", "decorator", "case_pattern", "parameters"):
            return get_node_text(node)
        self._depth += 1
        rules = self._rng.sample(self._rules, len(self._rules)) if get_node_lines(node)[0] >= self._lines[0] else []
        rewritten = next(filter(None, (rule(node, self) for rule in rules if self._rng.random() < 0.8)), None)
        rewritten = rewritten or self.rewrite_children(node)
        self._depth -= 1
        return rewritten

    def rewrite_children(self, node: Node, replacements: dict[Node, str] | None = None) -> str:
        """Return the text of `node` with each child rewritten, or taken from `replacements`."""
        pieces, position = [], node.start_byte
        for child in node.children:
            pieces.append(self._data[position : child.start_byte].decode())
            pieces.append(replacements[child] if replacements and child in replacements else self.rewrite(child))
            position = child.end_byte
        return "".join(pieces) + self._data[position : node.end_byte].decode()

    def negate(self, node: Node | None) -> str:
        return f"(not ({self.rewrite(node)}))" if self.is_python else f"(!({self.rewrite(node)}))"

    def create_name(self, stem: str) -> str:
        """Return a numbered identifier with the prefix `stem` that does not occur in the source."""
        self._name_count += 1
        name = f"{stem}_{self._name_count}"
        return self.create_name(stem) if name.encode() in self._data else name

    def get_line_prefix(self, statement: Node) -> str | None:
        """Return a newline and the indentation of `statement`, or None unless it starts an indented line."""
        before = self._data[statement.start_byte - statement.start_point[1] : statement.start_byte].decode()
        return None if before.strip() or not before else "\n" + before


def generate_refactorings(
    source: str, language: str, *, lines: LineRange | None = None, seed: int = 0, limit: int = 20
) -> list[str]:
    """Return up to `limit` distinct refactorings of `source`, each from a random subset of the rules."""
    root, rng, data = parse_source(source, language).root_node, random.Random(seed), source.encode()
    head, tail = data[: root.start_byte].decode(), data[root.end_byte :].decode()
    lines = lines or get_node_lines(root)
    rewritten = (head + Rewriter(source, language, lines, rng).rewrite(root) + tail for _ in range(limit))
    return [text for text in dict.fromkeys(rewritten) if text != source]


def _split_operation(node: Node) -> tuple[Node, str, Node] | None:
    """Return (left operand, operator, right operand) of a binary operation or update, otherwise None."""
    if node.type in BINARY | UPDATES and node.child_count == 3:
        return node.children[0], node.children[1].type, node.children[2]
    return None


def _may_have_side_effects(node: Node) -> bool:
    effects = UPDATES | {"named_expression", "await", "await_expression", "yield"}
    return any(
        part.type in effects or (part.type in CALLS and get_callee_name(part) != "len") for part in walk_nodes(node)
    )


def _is_condition(node: Node) -> bool:
    """Return whether only the truth value of `node` is used."""
    parent = node.parent
    if parent and parent.type in ("parenthesized_expression", "condition_clause"):
        return _is_condition(parent)
    return parent is not None and (get_condition(parent) == node or parent.type in ("if_clause", "not_operator"))


def swap_operands(node: Node, r: Rewriter) -> str | None:
    """Rewrite `a < b` as `b > a`, and in Python `a + 1` as `1 + a`."""
    if not (operation := _split_operation(node)):
        return None
    left, operator, right = operation
    if r.is_python and operator in ("+", "*") and right.type in NUMBERS:
        return f"({r.rewrite(right)} {operator} ({r.rewrite(left)}))"
    in_any_order = right.type in NUMBERS or not _may_have_side_effects(node)
    if operator in _MIRRORED and in_any_order:
        return f"({r.rewrite(right)}) {_MIRRORED[operator]} ({r.rewrite(left)})"
    return None


def negate_twice(node: Node, r: Rewriter) -> str | None:
    """Apply De Morgan's laws, or rewrite `a == b` as `not a != b`."""
    if not (operation := _split_operation(node)) or not _is_condition(node):
        return None
    left, operator, right = operation
    negation = "not " if r.is_python else "!"
    if operator in _DUAL:
        return f"({negation}({r.negate(left)} {_DUAL[operator]} {r.negate(right)}))"
    return (
        f"({negation}({r.rewrite(left)} {_OPPOSITE[operator]} {r.rewrite(right)}))" if operator in _OPPOSITE else None
    )


def swap_branches(node: Node, r: Rewriter) -> str | None:
    if node.type in ("conditional_expression", "ternary_expression") and node.named_child_count == 3:
        test = get_condition(node)
        first, second = (child for child in node.named_children if child != test)
        return test and r.rewrite_children(
            node, {test: r.negate(test), first: f"({r.rewrite(second)})", second: f"({r.rewrite(first)})"}
        )
    if node.type not in ("if_statement", "if_expression"):
        return None
    test, then, other = (node.child_by_field_name(field) for field in ("condition", "consequence", "alternative"))
    otherwise = other.named_children[-1] if other and other.type == "else_clause" else other
    if not (test and then and other and otherwise) or otherwise.type != then.type or test.type.startswith("let_"):
        return None
    if r.is_python and (r.get_line_prefix(then) is None or r.get_line_prefix(then) != r.get_line_prefix(otherwise)):
        return None
    swapped = r.rewrite(then) if other == otherwise else r.rewrite_children(other, {otherwise: r.rewrite(then)})
    return r.rewrite_children(node, {test: r.negate(test), then: r.rewrite(otherwise), other: swapped})


def expand_assignment(node: Node, r: Rewriter) -> str | None:
    """Rewrite `x += 1` as `x = x + 1`. Only for numbers, since `+=` modifies a list in place."""
    if operation := _split_operation(node):
        left, operator, right = operation
        if re.fullmatch(r"([-+*/%]|//)=", operator) and left.type == "identifier" and right.type in NUMBERS:
            return f"{get_node_text(left)} = {get_node_text(left)} {operator[:-1]} {get_node_text(right)}"
    return None


def _get_return_value(node: Node, r: Rewriter) -> tuple[Node, str] | None:
    """Return the expression and line prefix of a `return` statement on its own line, otherwise None."""
    if node.type == "return_statement" and node.named_child_count == 1 and (prefix := r.get_line_prefix(node)):
        return node.named_children[0], prefix
    return None


def extract_return_variable(node: Node, r: Rewriter) -> str | None:
    if not (returned := _get_return_value(node, r)):
        return None
    (value, prefix), name = returned, r.create_name("result")
    return f"{name} = {r.rewrite(value)}{prefix}return {name}"


def extract_argument_variable(node: Node, r: Rewriter) -> str | None:
    """In `return f(g(x))`, assign `g(x)` to a variable first."""
    if not (returned := _get_return_value(node, r)) or returned[0].type != "call":
        return None
    call, prefix = returned
    first = next(iter(get_call_arguments(call)), None)
    if not first or not first.parent or re.search("splat|keyword", first.type) or "(" in get_callee_name(call):
        return None
    name = r.create_name("value")
    rest = r.rewrite_children(call, {first.parent: r.rewrite_children(first.parent, {first: name})})
    return f"{name} = ({r.rewrite(first)}){prefix}return {rest}"


def expand_conditional_return(node: Node, r: Rewriter) -> str | None:
    """Rewrite a returned `a if c else b`, `a or b` or `a and b` as an `if` statement."""
    if not (returned := _get_return_value(node, r)):
        return None
    value, prefix = returned
    if value.type == "conditional_expression" and value.named_child_count == 3:
        first, test, second = map(r.rewrite, value.named_children)
        return f"if {test}:{prefix}    return {first}{prefix}return {second}"
    if value.type == "boolean_operator" and (operation := _split_operation(value)):
        (left, operator, right), name = operation, r.create_name("value")
        test = name if operator == "or" else f"not {name}"
        return f"{name} = {r.rewrite(left)}{prefix}if {test}:{prefix}    return {name}{prefix}return {r.rewrite(right)}"
    return None


def expand_comprehension(node: Node, r: Rewriter) -> str | None:
    """Rewrite a returned list comprehension as a loop."""
    if not (returned := _get_return_value(node, r)) or returned[0].type != "list_comprehension":
        return None
    (value, prefix), name = returned, r.create_name("items")
    if get_node_lines(value)[0] != get_node_lines(value)[1]:
        return None
    item, *clauses = value.named_children
    loops = "".join(f"{prefix}{'    ' * depth}{r.rewrite(clause)}:" for depth, clause in enumerate(clauses))
    return f"{name} = []{loops}{prefix}{'    ' * len(clauses)}{name}.append({r.rewrite(item)}){prefix}return {name}"


def expand_loop(node: Node, r: Rewriter) -> str | None:
    """Rewrite a `for` or `while` loop as `while True` with an explicit `break`."""
    if node.type not in ("for_statement", "while_statement") or node.children[0].type == "async":
        return None
    body = node.child_by_field_name("body")
    outer, inner = r.get_line_prefix(node), body and r.get_line_prefix(body)
    if not outer or not inner or node.child_by_field_name("alternative"):
        return None
    if node.type == "while_statement":
        return f"while True:{inner}if {r.negate(get_condition(node))}:{inner}    break{inner}{r.rewrite(body)}"
    name, target, items = r.create_name("iterator"), node.child_by_field_name("left"), node.child_by_field_name("right")
    step = f"try:{inner}    {get_node_text(target)} = next({name}){inner}except StopIteration:{inner}    break"
    return f"{name} = iter(({r.rewrite(items)})){outer}while True:{inner}{step}{inner}{r.rewrite(body)}"


def replace_constructor(node: Node, r: Rewriter) -> str | None:
    """Rewrite `[]` as `list()`, `list(x)` as `[*x]`, `range(n)` as `range(0, n)`, and similar forms."""
    if get_node_text(node) in ("[]", "{}") and node.type in ("list", "dictionary"):
        return "list()" if node.type == "list" else "dict()"
    if node.type in ("list_comprehension", "set_comprehension"):
        return f"{node.type.partition('_')[0]}({r.rewrite_children(node)[1:-1]})"
    forms = {"list": "[*({})]", "tuple": "(*({}),)", "set": "{{*({})}}", "range": "range(0, {})"}
    if node.type == "call" and get_callee_name(node) in forms and len(items := get_call_arguments(node)) == 1:
        form = forms[get_callee_name(node)]
        return None if re.search("splat|keyword", items[0].type) else form.format(r.rewrite(items[0]))
    return None


def expand_slice(node: Node, r: Rewriter) -> str | None:
    """Rewrite the slice `a:b` as `slice(a, b)`."""
    if node.type != "slice":
        return None
    bounds = ["None"]
    for child in node.children:
        if child.type == ":":
            bounds.append("None")
        elif not child.is_extra:
            bounds[-1] = r.rewrite(child)
    return f"slice({', '.join(bounds)})"


Rule = Callable[[Node, Rewriter], str | None]
GENERIC_RULES: tuple[Rule, ...] = (swap_operands, negate_twice, swap_branches, expand_assignment)
PYTHON_RULES: tuple[Rule, ...] = (
    extract_return_variable,
    extract_argument_variable,
    expand_conditional_return,
    expand_comprehension,
    expand_loop,
    replace_constructor,
    expand_slice,
)
