"""Mutation operators. Each takes a node and yields replacement texts for it.

The grammars name most nodes alike, so one set of operators serves all languages.
"""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from tree_sitter import Node

from rsi.programs.syntax import FUNCTIONS, get_node_text, walk_nodes

MutationOperator = Callable[[Node], Iterator[str]]

CALLS = {"call", "call_expression", "method_invocation"}
MEMBERS = {"attribute", "member_expression", "field_expression", "selector_expression", "field_access"}
BINARY = {"binary_operator", "boolean_operator", "comparison_operator", "binary_expression"}
UPDATES = {"augmented_assignment", "augmented_assignment_expression", "compound_assignment_expr", "update_expression"}
UPDATES |= {"assignment_expression", "assignment_statement", "inc_statement", "dec_statement"}
BRANCHES = {"if_statement", "if_expression", "elif_clause", "conditional_expression", "ternary_expression"}
NUMBERS = {"integer", "float", "number", "number_literal", "int_literal", "integer_literal", "float_literal"}
NUMBERS |= {"decimal_integer_literal", "decimal_floating_point_literal"}
STRINGS = {"string", "string_literal", "interpreted_string_literal", "template_string"}
_DECIMAL_LITERAL = re.compile(r"(0|[1-9]\d{0,17})(\.\d+)?")
_STRING_LITERAL = re.compile(r"([rbRB]*)(['\"])(.*)\2")
_FIXED_RECEIVER = re.compile(r"self|cls|this|super\(\)|[A-Z]\w*|math|re|os(\.path)?|['\"].*")
_UNSWAPPED_CALLEES = {"isinstance", "issubclass", "getattr", "hasattr", "min", "max"}

COMPARISONS = {"<": ("<=", ">"), "<=": ("<", ">="), ">": (">=", "<"), ">=": (">", "<="), "==": ("!=",), "!=": ("==",)}
COMPARISONS |= {"===": ("!==",), "!==": ("===",), "is": ("is not",), "is not": ("is",)}
COMPARISONS |= {"in": ("not in",), "not in": ("in",)}
# Nothing turns into a power or a left shift, which can fill the memory.
ARITHMETIC = {"+": "-", "-": "+", "*": "+", "/": "*", "//": "/", "%": "/", "**": "*", "<<": ">>"}
ARITHMETIC |= {"&": "|", "|": "&", "^": "|"}
LOGIC = {"and": "or", "or": "and", "&&": "||", "||": "&&", "??": "||"}
ASSIGNMENTS = {"+=": ("-=", "="), "-=": ("+=", "="), "*=": ("+=", "="), "/=": ("*=",), "//=": ("%=",), "|=": ("&=",)}
ASSIGNMENTS |= {"&=": ("|=",), "^=": ("|=",), "++": ("--",), "--": ("++",)}

# `a>b` replaces a call of a with one of b, and `a:b` also the reverse.
_PYTHON_NAMES = """min:max any:all floor:ceil lower:upper islower:isupper isdigit:isalpha startswith:endswith
    strip>lstrip rstrip:lstrip split:rsplit find:rfind partition:rpartition ljust:rjust keys:values append:extend
    union:intersection issubset:issuperset bisect_left:bisect_right zip_longest>zip filterfalse>filter sorted>list
    tuple:list set>list int:round float>int sum>len repr:str match:search fullmatch>match title:capitalize"""
_OTHER_NAMES = """min:max Min:Max any:all some:every floor:ceil Floor:Ceil toLowerCase:toUpperCase ToLower:ToUpper
    tolower:toupper to_lowercase:to_uppercase isLowerCase:isUpperCase startsWith:endsWith starts_with:ends_with
    HasPrefix:HasSuffix indexOf:lastIndexOf first:last front:back shift>pop unshift>push"""


def _parse_name_table(table: str) -> dict[str, str]:
    pairs = re.findall(r"(\w+)([:>])(\w+)", table)
    return {b: a for a, separator, b in pairs if separator == ":"} | {a: b for a, _, b in pairs}


SIMILAR_PYTHON_NAMES, SIMILAR_NAMES = _parse_name_table(_PYTHON_NAMES), _parse_name_table(_OTHER_NAMES)
_REPLACEABLE_NAMES = {*SIMILAR_PYTHON_NAMES, *SIMILAR_NAMES}


def _has_parent_type(node: Node, types: set[str]) -> bool:
    return node.parent is not None and node.parent.type in types


def _is_field(node: Node, *fields: str) -> bool:
    return node.parent is not None and any(node.parent.child_by_field_name(field) == node for field in fields)


def _is_python(node: Node) -> bool:
    while node.parent:
        node = node.parent
    return node.type == "module"


def _replace_bytes(node: Node, start: int, end: int, replacement: str) -> str:
    whole = node.text or b""
    return whole[: start - node.start_byte].decode() + replacement + whole[end - node.start_byte :].decode()


def get_call_arguments(call: Node) -> list[Node]:
    list_node = call.child_by_field_name("arguments")
    if list_node is None or list_node.type == "generator_expression":
        return []
    return [child for child in list_node.named_children if not child.is_extra]


def get_callee_name(call: Node) -> str:
    if call.type == "method_invocation":
        return ".".join(get_node_text(call.child_by_field_name(field)) for field in ("object", "name")).lstrip(".")
    return get_node_text(call.child_by_field_name("function"))


def get_condition(node: Node) -> Node | None:
    if node.type == "conditional_expression" and not node.child_by_field_name("condition"):
        return [child for child in node.named_children if not child.is_extra][1]  # Python's has no field names
    return node.child_by_field_name("condition")


def replace_comparison(node: Node) -> Iterator[str]:
    if node.type in COMPARISONS and _has_parent_type(node, BINARY):
        yield from COMPARISONS[node.type]


def replace_arithmetic(node: Node) -> Iterator[str]:
    if node.type in ARITHMETIC and _has_parent_type(node, BINARY):
        yield "//" if node.type in ("%", "/") and _is_python(node) else ARITHMETIC[node.type]


def replace_logical_operator(node: Node) -> Iterator[str]:
    if node.type in LOGIC and _has_parent_type(node, BINARY):
        yield LOGIC[node.type]


def replace_assignment(node: Node) -> Iterator[str]:
    if node.type in ASSIGNMENTS and _has_parent_type(node, UPDATES):
        yield from ASSIGNMENTS[node.type]


def negate_condition(node: Node) -> Iterator[str]:
    if node.type in BRANCHES and (test := get_condition(node)) and not test.type.startswith("let_"):
        negated = f"not ({get_node_text(test)})" if _is_python(node) else f"!({get_node_text(test)})"
        bracketed = test.type in ("parenthesized_expression", "condition_clause") and not _is_python(node)
        yield _replace_bytes(
            node, test.start_byte, test.end_byte, f"(!{get_node_text(test)})" if bracketed else negated
        )


def drop_negation(node: Node) -> Iterator[str]:
    if node.type in ("not_operator", "unary_operator", "unary_expression") and node.child_count == 2:
        sign, operand = node.children
        if sign.type in ("not", "!", "-", "~"):
            yield get_node_text(operand)


def drop_operand(node: Node) -> Iterator[str]:
    if node.type in BINARY and node.child_count == 3:
        left, operator, right = node.children
        if operator.type in LOGIC or operator.type in ARITHMETIC:
            yield get_node_text(left)
        if operator.type in LOGIC:
            yield get_node_text(right)


def shift_number(node: Node) -> Iterator[str]:
    """Yield a decimal literal plus 1 and, unless that is negative, minus 1."""
    if node.type in NUMBERS and node.is_named and (match := _DECIMAL_LITERAL.fullmatch(get_node_text(node))):
        whole, fraction = int(match[1]), match[2] or ""
        yield from (f"{value}{fraction}" for value in (whole + 1, whole - 1) if value >= 0)


def flip_boolean(node: Node) -> Iterator[str]:
    if node.type in ("true", "false"):
        yield {"True": "False", "False": "True", "true": "false"}.get(get_node_text(node), "true")


def shorten_string(node: Node) -> Iterator[str]:
    """Yield a string literal without its last character; empty if it has escapes, a space if it was empty."""
    if node.type in STRINGS and node.is_named and (match := _STRING_LITERAL.fullmatch(get_node_text(node))):
        prefix, quote, body = match.groups()
        if quote not in body:
            shorter = "" if "\\" in body else body[:-1]
            yield f"{prefix}{quote}{shorter if body else ' '}{quote}"


def shift_bound(node: Node) -> Iterator[str]:
    """Yield a length, `range` argument or slice bound minus 1 and plus 1."""
    is_length = node.type in CALLS and get_callee_name(node).rpartition(".")[2] in ("len", "size", "length")
    is_length |= node.type in MEMBERS and get_node_text(node).endswith(".length") and not _has_parent_type(node, CALLS)
    call = node.parent.parent if node.type == "identifier" and node.parent else None
    is_bound = call is not None and call.type == "call" and get_callee_name(call) == "range"
    if is_length or is_bound or (node.type == "identifier" and _has_parent_type(node, {"slice"})):
        yield from (f"({get_node_text(node)} - 1)", f"({get_node_text(node)} + 1)")


def replace_with_similar_name(node: Node) -> Iterator[str]:
    if node.type.endswith("identifier") and node.parent and get_node_text(node) in _REPLACEABLE_NAMES:
        name = node.parent if _is_field(node, "attribute", "property", "field", "name") else node
        other = (SIMILAR_PYTHON_NAMES if _is_python(node) else SIMILAR_NAMES).get(get_node_text(node))
        if other and (name.type == "method_invocation" or _is_field(name, "function")):
            yield other


def swap_break_and_continue(node: Node) -> Iterator[str]:
    if node.type == "continue":
        yield "break"
    if node.type == "break" and not any(ancestor.type.startswith("switch") for ancestor in iterate_ancestors(node)):
        yield "continue"


def replace_while_with_if(node: Node) -> Iterator[str]:
    is_while = node.type in ("while_statement", "while_expression")
    if is_while and not any(inner.type in ("break", "continue") for inner in walk_nodes(node)):
        yield "if" + get_node_text(node).removeprefix("while")


def drop_statement(node: Node) -> Iterator[str]:
    """Remove a call, update or guard. A first assignment stays, since removing it only causes a crash."""
    if not _has_parent_type(node, {"block", "statement_block", "compound_statement", "statement_list"}):
        return
    inner = node.named_children[0] if node.type == "expression_statement" and node.named_child_count else node
    stores = inner.type == "assignment" and inner.named_children[0].type in ("attribute", "subscript")
    is_guard = node.type == "if_statement" and not node.child_by_field_name("alternative")
    is_effect = node.type.endswith("statement") and inner.type in CALLS | UPDATES | {"yield"}
    if stores or is_guard or is_effect or node.type in ("raise_statement", "delete_statement"):
        yield "pass" if _is_python(node) else "{}"


def drop_filter(node: Node) -> Iterator[str]:
    if node.type == "if_clause":
        yield ""


def drop_bound(node: Node) -> Iterator[str]:
    if node.is_named and not node.is_extra and _has_parent_type(node, {"slice"}):
        yield ""


def keep_one_branch(node: Node) -> Iterator[str]:
    """Yield each branch of a conditional expression."""
    if node.type in ("conditional_expression", "ternary_expression"):
        condition = get_condition(node)
        yield from (get_node_text(child) for child in node.named_children if child != condition and not child.is_extra)


def swap_arguments(node: Node) -> Iterator[str]:
    if node.type in CALLS and get_callee_name(node) not in _UNSWAPPED_CALLEES:
        plain = [item for item in get_call_arguments(node) if item.type not in ("keyword_argument", "dictionary_splat")]
        for first, second in pairwise(plain[:5]):
            yield _replace_bytes(
                node, first.start_byte, second.end_byte, f"{get_node_text(second)}, {get_node_text(first)}"
            )


def drop_argument(node: Node) -> Iterator[str]:
    if node.type in CALLS:
        items = get_call_arguments(node)
        for before, item in pairwise(items[:9]):
            if item.type == "keyword_argument" or item == items[-1]:
                yield _replace_bytes(node, before.end_byte, item.end_byte, "")


def drop_call(node: Node) -> Iterator[str]:
    """Replace `f(x)` or `x.f()` with `x`."""
    if node.type not in CALLS or _has_parent_type(node, {"expression_statement"}):
        return
    function = node.child_by_field_name("function")
    receiver = function.child_by_field_name("object") if function else None
    if receiver and not _FIXED_RECEIVER.fullmatch(get_node_text(receiver)):
        yield get_node_text(receiver)
    elif (items := get_call_arguments(node)) and not re.search("splat|spread|keyword", items[0].type):
        simple = items[0].type in CALLS | MEMBERS | {"identifier", "subscript"}
        yield get_node_text(items[0]) if simple else f"({get_node_text(items[0])})"


def drop_element(node: Node) -> Iterator[str]:
    if node.type in ("list", "tuple", "set", "array", "dictionary") and not _is_field(node, "left"):
        items = [child for child in node.named_children if not child.is_extra]
        if len(items) > 1:
            yield _replace_bytes(
                node, items[-2].end_byte, items[-1].end_byte, "" if len(items) > 2 else _get_trailing_comma(node)
            )


def _get_trailing_comma(node: Node) -> str:
    """Return the comma that a tuple needs when one item remains, or an empty string."""
    return "," if node.type == "tuple" and node.children[-2].type != "," else ""


def replace_variable(node: Node) -> Iterator[str]:
    """Replace a parameter with another that has the same declared type."""
    if node.type != "identifier" or not _has_parent_type(
        node, BINARY | {"argument_list", "arguments", "return_statement"}
    ):
        return
    function = next((ancestor for ancestor in iterate_ancestors(node) if ancestor.type in FUNCTIONS), None)
    types = _get_parameter_types(function) if function else {}
    if (name := get_node_text(node)) in types:
        yield from [other for other, declared in types.items() if other != name and declared == types[name]][:2]


def _get_parameter_types(function: Node) -> dict[str, str]:
    list_node = (function.child_by_field_name("declarator") or function).child_by_field_name("parameters")
    types = {}
    for parameter in list_node.named_children if list_node else ():
        declared = parameter.child_by_field_name("type")
        nodes = walk_nodes(parameter, lambda node: _is_field(node, "type"))
        names = (get_node_text(node) for node in nodes if node.type == "identifier")
        if (name := next(names, "self")) not in ("self", "cls") and "splat" not in parameter.type:
            types[name] = get_node_text(declared)
    return types


def drop_return_value(node: Node) -> Iterator[str]:
    if node.type == "return_statement" and node.named_child_count and get_node_text(node) != "return None":
        yield "return None" if _is_python(node) else "return null;"


def replace_exception(node: Node) -> Iterator[str]:
    if node.type == "raise_statement" and (match := re.match(r"raise\s+([\w.]+)\(", get_node_text(node))):
        yield f"raise {'TypeError' if match[1] == 'ValueError' else 'ValueError'}({get_node_text(node)[match.end() :]}"


def iterate_ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


# Keys are stored as a mutant's origin. These operators preserve types, so their mutants nearly always compile.
TYPE_SAFE_OPERATORS: dict[str, MutationOperator] = {
    "comparison": replace_comparison,
    "arithmetic": replace_arithmetic,
    "logic": replace_logical_operator,
    "assignment": replace_assignment,
    "negate_condition": negate_condition,
    "drop_negation": drop_negation,
    "drop_operand": drop_operand,
    "number": shift_number,
    "boolean": flip_boolean,
    "string": shorten_string,
    "off_by_one": shift_bound,
    "similar_name": replace_with_similar_name,
    "loop_exit": swap_break_and_continue,
    "loop_once": replace_while_with_if,
    "drop_statement": drop_statement,
    "one_branch": keep_one_branch,
    "wrong_variable": replace_variable,
}
DYNAMIC_OPERATORS: dict[str, MutationOperator] = {
    "drop_filter": drop_filter,
    "drop_bound": drop_bound,
    "swap_arguments": swap_arguments,
    "drop_argument": drop_argument,
    "drop_call": drop_call,
    "drop_element": drop_element,
    "forget_result": drop_return_value,
    "wrong_exception": replace_exception,
}
