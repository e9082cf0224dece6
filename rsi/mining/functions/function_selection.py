"""Finds the functions and methods of a module and selects those to mine."""

import ast
import re
import symtable
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from rsi.mining.functions.instrumentation.protocol import TargetFunction
from rsi.mining.settings import MineSettings
from rsi.programs.python_modules import MINED, Definition, PythonModule, iterate_scope_statements

SIDE_EFFECT_NAMES = frozenset(
    {"open", "print", "input", "exec", "eval", "exit", "breakpoint"}
    | {"os", "sys", "shutil", "subprocess", "socket", "tempfile", "webbrowser", "requests", "httpx", "logging"}
)


class FunctionDefinition:
    def __init__(self, module: PythonModule, node: Definition, owners: tuple[str, ...]):
        """`owners` are the names of the enclosing classes."""
        self.module, self.node, self.owners = module, node, owners
        self.name = node.name
        self.qualname = ".".join((*owners, node.name))
        self.key = f"{module.name}.{self.qualname}"
        self.docstring = ast.get_docstring(node) or ""
        self.body = node.body[ast.get_docstring(node) is not None :]  # without the docstring
        self.decorators = [ast.unparse(getattr(decorator, "func", decorator)) for decorator in node.decorator_list]
        self.first_line = get_first_line(node)
        self.last_line = node.end_lineno or node.lineno
        self.text = module.get_line_range(self.first_line, self.last_line)
        # A line after which the function's text compiles by itself, however it is indented.
        self.header = f"class {owners[-1]}:" if owners else "if True:" if node.col_offset else ""

    @cached_property
    def body_start(self) -> int:
        """The first line after the signature and the docstring. Comments above the first statement are body."""
        if len(self.body) < len(self.node.body):
            return (self.node.body[0].end_lineno or 0) + 1
        line = get_first_line(self.body[0])
        while self.module.lines[line - 2].lstrip()[:1] in ("#", ""):
            line -= 1
        return line

    @property
    def signature_source(self) -> str:
        """The decorators, signature and docstring."""
        return self.module.get_line_range(self.first_line, self.body_start - 1)

    @property
    def body_text(self) -> str:
        return self.module.get_line_range(self.body_start, self.last_line)

    @property
    def kind(self) -> str:
        if not self.owners:
            return "function"
        if any(name.endswith("property") for name in self.decorators):
            return "property"
        return "staticmethod" if "staticmethod" in self.decorators else "method"

    @property
    def target(self) -> TargetFunction:
        return TargetFunction(
            path=self.module.path,
            module=self.module.name,
            key=self.key,
            name=self.name,
            qualname=self.qualname,
            line_range=(self.first_line, self.last_line),
            header=self.header,
            kind=self.kind,
        )

    @property
    def stub(self) -> str:
        return self.replace_body("raise NotImplementedError")

    def replace_body(self, statement: str) -> str:
        line = self.module.lines[self.body[0].lineno - 1]
        return f"{self.signature_source}\n{line[: self.body[0].col_offset]}{statement}"

    def replace_in_module(self, text: str) -> str:
        """Return the module's source with `text` substituted for the function."""
        return "\n".join([*self.module.lines[: self.first_line - 1], text, *self.module.lines[self.last_line :]])


def get_first_line(node: ast.stmt) -> int:
    """Return the first line of `node`, including its decorators."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def find_functions(module: PythonModule) -> list[FunctionDefinition]:
    """Return the functions of `module`: the first definition of each name, except overloads, setters and deleters."""
    functions: dict[str, FunctionDefinition] = {}
    for function in _walk_functions(module, module.tree.body):
        if not any(re.search(r"\b(overload|setter|deleter)$", name) for name in function.decorators):
            functions.setdefault(function.qualname, function)
    return list(functions.values())


def _walk_functions(module: PythonModule, body: list[ast.stmt], *owners: str) -> Iterator[FunctionDefinition]:
    for node in iterate_scope_statements(body):
        if isinstance(node, ast.ClassDef):
            yield from _walk_functions(module, node.body, *owners, node.name)
        elif isinstance(node, Definition):
            yield FunctionDefinition(module, node, owners)


def get_skip_reason(function: FunctionDefinition, settings: MineSettings, *, can_document: bool = False) -> str | None:
    """Return why `settings` exclude `function`, or None if they select it."""
    names = (function.name, function.qualname, function.key)
    if not _matches_any(names, settings.names) or _matches_any(names, settings.exclude_names):
        return "excluded by name"
    if function.owners and not settings.methods:
        return "a method"
    if _matches_any(function.decorators, settings.exclude_decorators):
        return "excluded by decorator"
    if not function.docstring and not can_document:
        return "no docstring"
    if not function.body or function.module.lines[function.body[0].lineno - 1][: function.body[0].col_offset].strip():
        return "too short"  # no body, or one that shares a line with the signature or docstring
    line_count = function.last_line - function.body[0].lineno + 1
    if not settings.min_lines <= line_count <= settings.max_lines:
        return "too short" if line_count < settings.min_lines else "too long"
    if settings.require_return and not any(map(_produces_value, _walk_scope(function.node))):
        return "returns nothing"
    if not settings.side_effects and _has_side_effects(function):
        return "side effects"
    return None


def _matches_any(names: tuple[str, ...] | list[str], patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the descendants of `node`, excluding nested functions, lambdas and classes."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, Definition | ast.Lambda | ast.ClassDef):
            yield child
            yield from _walk_scope(child)


def _produces_value(node: ast.AST) -> bool:
    if isinstance(node, ast.Return):
        return node.value is not None and ast.unparse(node.value) != "None"
    return isinstance(node, ast.Yield | ast.YieldFrom)


def _has_side_effects(function: FunctionDefinition) -> bool:
    """Resolve each name in its scope: a parameter `open` is harmless, and a `remove` from `os` is not."""
    tables = [symtable.symtable(f"{function.header}\n{function.text}", MINED, "exec")]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols() if isinstance(table, symtable.Function) else ():
            if symbol.is_declared_global() or (symbol.is_imported() and symbol.get_name() in SIDE_EFFECT_NAMES):
                return True
            if symbol.is_global() and function.module.get_name_origin(symbol.get_name()) in SIDE_EFFECT_NAMES:
                return True
    return False
