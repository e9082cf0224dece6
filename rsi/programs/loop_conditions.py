"""Finds the nodes that make a loop terminate. Mutating them tends to cause a timeout, which measures nothing."""

from tree_sitter import Node

from rsi.programs.mutation_operators import BRANCHES, CALLS, UPDATES, get_callee_name, get_condition
from rsi.programs.syntax import get_node_text, walk_nodes

_WHILE_LOOPS = {"while_statement", "while_expression", "do_statement", "loop_expression"}
_WRITES = UPDATES | {"assignment", "variable_declarator", "init_declarator", "short_var_declaration", "let_declaration"}
_EXITS = {"break", "return", "raise", "throw"}


def find_loop_control_nodes(loop: Node) -> list[Node]:
    """Return the nodes on which the termination of `loop` depends. A loop over a collection has none."""
    header = next((child for child in loop.named_children if child.type == "for_clause"), loop)  # Go's
    steps = [step for field in ("update", "increment") for step in header.children_by_field_name(field)]
    if loop.type == "for_statement" and steps:
        return steps
    is_go_while = (
        loop.type == "for_statement" and loop.child_count <= 3 and "range_clause" not in _get_child_types(loop)
    )
    if loop.type not in _WHILE_LOOPS and not is_go_while:
        return []
    test = get_condition(loop) or next((child for child in loop.named_children if child.type != "block"), None)
    body = list(walk_nodes(loop.child_by_field_name("body") or loop))
    names = _collect_identifiers(test)
    control_nodes = [test] if test else []
    if not names:  # `while True` ends only through its exits
        guards = [get_condition(node) for node in body if node.type in BRANCHES and _contains_exit(node)]
        control_nodes += [node for node in body if node.child_count and node.children[0].type in _EXITS]
        control_nodes += [guard for guard in guards if guard]
        names = {name for guard in guards for name in _collect_identifiers(guard)}
    # In reverse, so that in `mid = ...; low = mid + 1` the second assignment makes the first relevant.
    for node in reversed(body):
        if node.type in _WRITES and _collect_identifiers(node.named_children[0]) & names:
            control_nodes.append(node)
            names |= _collect_identifiers(node)
        elif node.type in CALLS and "." in get_callee_name(node) and get_callee_name(node).split(".")[0] in names:
            control_nodes.append(node)
    return control_nodes


def _get_child_types(node: Node) -> set[str]:
    return {child.type for child in node.children}


def _collect_identifiers(node: Node | None) -> set[str]:
    return (
        {get_node_text(descendant) for descendant in walk_nodes(node) if descendant.type == "identifier"}
        if node
        else set()
    )


def _contains_exit(branch: Node) -> bool:
    return any(node.type in _EXITS for node in walk_nodes(branch))
