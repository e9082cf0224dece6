"""Parses a file of pytest or unittest tests into tests, fixtures and other statements, without running it."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from rsi.programs.python_modules import Definition, PythonModule


@dataclass(eq=False)
class PytestFunction:
    """A test or a fixture, as a plain function."""

    module: PythonModule
    node: Definition
    is_method: bool
    marks: list[ast.Call]  # pytest's decorators, which the node no longer has

    def get_fixture_option(self, name: str) -> ast.expr | None:
        """Return the keyword argument `name` of `@pytest.fixture`."""
        return next((keyword.value for mark in self.marks for keyword in mark.keywords if keyword.arg == name), None)

    @property
    def parameters(self) -> list[str]:
        arguments = self.node.args
        return [node.arg for node in arguments.args[self.is_method : len(arguments.args) - len(arguments.defaults)]]


@dataclass
class PytestScope:
    """A module or a class."""

    tests: dict[str, PytestFunction] = field(default_factory=dict)
    fixtures: dict[str, PytestFunction] = field(default_factory=dict)
    bases: list[str] = field(default_factory=list)
    marks: list[ast.Call] = field(default_factory=list)


class PytestFile:
    def __init__(self, original: PythonModule):
        self.module = PythonModule(original.path, original.source)  # its tree loses the tests and fixtures
        _normalize_module(self.module)
        self.module_scope = self._extract_scope(self.module.tree)
        classes = [node for node in self.module.tree.body if isinstance(node, ast.ClassDef)]
        self.classes = {node.name: self._extract_scope(node) for node in classes}

    def get_class_hierarchy(self, name: str) -> list[PytestScope]:
        """Return the class `name` and its bases in this file, the most derived last."""
        names = [name]
        for current in names:
            names += [base for base in self.classes[current].bases if base in self.classes and base not in names]
        return [self.classes[name] for name in reversed(names)]

    def _extract_scope(self, parent: ast.Module | ast.ClassDef) -> PytestScope:
        """Remove the tests and fixtures from `parent` and return them as a scope."""
        scope, remaining = PytestScope(), []
        if isinstance(parent, ast.ClassDef):
            scope.bases, scope.marks = [ast.unparse(base) for base in parent.bases], list(_pop_marks(parent))
        for node in parent.body:
            if not isinstance(node, Definition):
                remaining.append(node)
                continue
            function = PytestFunction(self.module, node, isinstance(parent, ast.ClassDef), list(_pop_marks(node)))
            if any(get_mark_name(mark) == "fixture" for mark in function.marks):
                alias = function.get_fixture_option("name")
                name = str(alias.value) if isinstance(alias, ast.Constant) else node.name
                node.name, scope.fixtures[name] = f"{name}_fixture_{node.lineno}", function
            elif node.name.startswith("test"):
                scope.tests[node.name] = function
            else:
                remaining.append(node)
        parent.body = remaining or [ast.Pass()]
        return scope


def get_mark_name(mark: ast.Call) -> str:
    return ast.unparse(mark.func).rpartition(".")[2]


def _pop_marks(node: Definition | ast.ClassDef) -> Iterator[ast.Call]:
    for decorator in list(node.decorator_list):
        call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
        name = ast.unparse(call.func)
        if name.startswith(("pytest.", "mark.")) or name in ("fixture", "parametrize", "given"):
            node.decorator_list.remove(decorator)
            yield call


def _normalize_module(module: PythonModule) -> None:
    """Remove what works only in an imported module: postponed annotations and relative imports."""
    tree = module.tree
    postponed = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    tree.body = [node for node in tree.body if node not in postponed]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            node.module, node.level = module.resolve_import(node), 0
        elif postponed and isinstance(node, ast.arg):
            node.annotation = None
        elif postponed and isinstance(node, Definition):
            node.returns = None
        elif postponed and isinstance(node, ast.AnnAssign):
            node.annotation = ast.Name("object", ast.Load())
