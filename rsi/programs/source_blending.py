"""Two programs with nearly the same source text, one behaving as the reference and one as the initial program.

Each function that differs gets both bodies under a constant condition. Only that condition differs between the two
results, so a test of the function's text, syntax tree or bytecode cannot depend on which body executes.
"""

from collections.abc import Iterator

from tree_sitter import Node

from rsi.programs.syntax import (
    FUNCTIONS,
    get_node_lines,
    get_node_text,
    is_comment_or_docstring,
    parse_source,
    walk_nodes,
)

_BLOCKS = {"block", "statement_block", "compound_statement"}
_DECLARATIONS = {"global_statement", "nonlocal_statement"}


def blend_sources(before: str, after: str, language: str, *, fixed: bool, branches: bool = True) -> str:
    """Return source that behaves as `after` if `fixed`, else as `before`, and contains the lines of both.

    The inactive version's lines become dead branches where `branches` allows that, and comments otherwise.
    """
    active, inactive = (after, before) if fixed else (before, after)
    source = _merge_functions(before, after, language, fixed) if branches else active
    present = {line.strip() for line in source.splitlines()}
    marker = "#" if language == "python" else "//"
    comments = [f"{marker} {line}" for line in inactive.splitlines() if line.strip() not in present]
    # The final statement changes the syntax tree even if no function differs.
    return "\n".join([source, *comments, "pass\n" if language == "python" else f"{marker}\n"])


def _merge_functions(before: str, after: str, language: str, fixed: bool) -> str:
    """Give each changed function both bodies under a constant condition, which selects `after` if `fixed`."""
    old, new = _index_functions(before, language), _index_functions(after, language)
    data, condition = (after if fixed else before).encode(), "0 < 1" if fixed else "1 < 0"
    for key, (function, body) in reversed((new if fixed else old).items()):
        if key not in old or key not in new or get_node_text(old[key][0]) == get_node_text(new[key][0]):
            continue
        if language == "python":
            start = next(child.end_byte for child in function.children if child.type == ":")
            indent = data[function.start_byte - function.start_point[1] : function.start_byte].decode() + "    "
            lines = _merge_python_bodies(condition, new[key][1], old[key][1], body, indent)
            merged = "".join(f"\n{indent}{line}" for line in lines)
        else:
            start = body.start_byte
            merged = f"{{ if ({condition}) {get_node_text(new[key][1])} else {get_node_text(old[key][1])} }}"
        data = data[:start] + merged.encode() + data[body.end_byte :]
    return data.decode()


def _index_functions(source: str, language: str) -> dict[tuple[str, ...], tuple[Node, Node]]:
    """Map qualified names to the outermost functions and their bodies, in source order. Overloads get a suffix."""
    functions: dict[tuple[str, ...], tuple[Node, Node]] = {}
    stack: list[tuple[Node, tuple[str, ...]]] = [(parse_source(source, language).root_node, ())]
    while stack:
        node, key = stack.pop()
        if name := node.child_by_field_name("name") or node.child_by_field_name("declarator"):
            key = (*key, get_node_text(name).partition("(")[0])
        if node.type not in FUNCTIONS:
            stack.extend((child, key) for child in reversed(node.named_children))
        elif (body := node.child_by_field_name("body")) and body.type in _BLOCKS and body.named_child_count:
            while key in functions:
                key = (*key, "")
            functions[key] = node, body
    return functions


def _merge_python_bodies(condition: str, new: Node, old: Node, active: Node, indent: str) -> Iterator[str]:
    """Yield the merged statements. A docstring and `global` declarations must precede the branches."""
    if is_comment_or_docstring(active.named_children[0]):
        yield get_node_text(active.named_children[0])
    yield from map(get_node_text, _find_declarations(active))
    for header, body in ((f"if {condition}:", new), ("else:", old)):
        yield header
        yield "    " + _indent_body(body, indent + "    ")


def _find_declarations(body: Node) -> list[Node]:
    nodes = walk_nodes(body, lambda node: node.type in ("function_definition", "class_definition"))
    return [node for node in nodes if node.type in _DECLARATIONS]


def _indent_body(body: Node, indent: str) -> str:
    """Return `body` at `indent`, with `pass` in place of its declarations. String literals are unchanged."""
    data = body.text or b""
    for node in reversed(_find_declarations(body)):
        padding = b"\n" * get_node_text(node).count("\n")  # keeps the line numbers
        data = data[: node.start_byte - body.start_byte] + b"pass" + padding + data[node.end_byte - body.start_byte :]
    spans = [get_node_lines(node) for node in walk_nodes(body) if node.type == "string"]
    literal_lines = {number for first, last in spans for number in range(first + 1, last + 1)}
    first_line, *later_lines = data.decode().split("\n")
    lines = [first_line]
    for number, line in enumerate(later_lines, get_node_lines(body)[0] + 1):
        indentation = min(body.start_point[1], len(line) - len(line.lstrip(" \t")))
        lines.append(line if number in literal_lines or not line else indent + line[indentation:])
    return "\n".join(lines)
