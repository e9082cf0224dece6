"""A parsed Python module, and the top-level statements on which its names depend."""

import ast
import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

Definition = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom

# Suppress compiler warnings about mined code permanently, because catch_warnings is not thread-safe.
MINED = "<mined>"
warnings.filterwarnings("ignore", module=MINED)


@dataclass(frozen=True, eq=False)
class PythonModule:
    path: str
    source: str

    @property
    def name(self) -> str:
        return self.path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")

    @cached_property
    def tree(self) -> ast.Module:
        """The syntax tree. Raises SyntaxError."""
        return parse_module(self.source, self.path)

    @cached_property
    def lines(self) -> list[str]:
        return self.source.split("\n")  # splitlines() would also break at a form feed, and Python does not

    def get_line_range(self, first: int, last: int) -> str:
        return "\n".join(self.lines[first - 1 : last])

    @cached_property
    def top_level(self) -> list[ast.stmt]:
        """The statements, with one import for each imported name."""
        return [part for node in self.tree.body for part in _split_import(node)]

    @cached_property
    def bindings(self) -> dict[str, list[ast.stmt]]:
        """The top-level statements that define or change each name."""
        bindings = defaultdict(list)
        for node in self.top_level:
            for name in sorted(find_bound_names(node) | _find_mutated_names(node)):
                bindings[name].append(node)
        return dict(bindings)

    def get_name_origin(self, name: str) -> str | None:
        """Return the package that the global `name` is imported from, None if it is defined here, or else `name`."""
        for node in self.bindings.get(name, ()):
            if isinstance(node, Import):
                return self.resolve_import(node).partition(".")[0]
        return None if name in self.bindings else name

    def resolve_import(self, node: Import) -> str:
        """Return the absolute name of the module that `node` imports from."""
        if isinstance(node, ast.Import):
            return node.names[0].name
        package = self.path.split("/")[: -node.level] if node.level else []
        return ".".join([*package, *filter(None, [node.module])])


def parse_module(source: str, path: str = "") -> ast.Module:
    return ast.parse(source, MINED + path)


def is_compilable(source: str) -> bool:
    try:
        compile(source, MINED, "exec", dont_inherit=True)
    except SyntaxError:
        return False
    return True


def iterate_scope_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements of one scope, including those nested in `if`, `try` and other blocks."""
    for node in body:
        yield node
        if not isinstance(node, Definition | ast.ClassDef):
            for block in (node, *getattr(node, "handlers", ())):
                for field in ("body", "orelse", "finalbody"):
                    yield from iterate_scope_statements(getattr(block, field, []))


def find_bound_names(node: ast.stmt) -> set[str]:
    names = set()
    for inner in iterate_scope_statements([node]):
        if isinstance(inner, Definition | ast.ClassDef):
            names.add(inner.name)
        elif isinstance(inner, Import):
            names |= {(alias.asname or alias.name).partition(".")[0] for alias in inner.names}
        else:
            targets = [*getattr(inner, "targets", ()), *filter(None, [getattr(inner, "target", None)])]
            targets += [item.optional_vars for item in getattr(inner, "items", ()) if item.optional_vars]
            names |= {
                name.id for target in targets for name in _iterate_names(target) if isinstance(name.ctx, ast.Store)
            }
    return names


def find_free_names(node: ast.AST) -> set[str]:
    """Return a superset of the names that `node` reads from enclosing scopes."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    if not isinstance(node, Definition):
        return set().union(*map(find_free_names, ast.iter_child_nodes(node)))
    local_names = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
    local_names = local_names.union(*map(find_bound_names, node.body))
    statements = iterate_scope_statements(node.body)
    local_names -= {name for inner in statements if isinstance(inner, ast.Global) for name in inner.names}
    header = [node.args, *node.decorator_list, *filter(None, [node.returns])]
    return (set().union(*map(find_free_names, node.body)) - local_names).union(*map(find_free_names, header))


class DependencySlicer:
    """Finds the top-level statements that names depend on, following imports into the `inlined` modules."""

    def __init__(self, inlined: Callable[[PythonModule, str], PythonModule | None]):
        self._resolve_module = inlined
        self._free_names: dict[ast.stmt, list[str]] = {}

    def find_required_statements(
        self, requested: Iterable[tuple[PythonModule, Iterable[str]]]
    ) -> list[tuple[PythonModule, ast.stmt]]:
        """Return the statements that define the `requested` names of each module, in a valid execution order."""
        selected: dict[PythonModule, set[ast.stmt]] = {}
        order: list[PythonModule] = []
        for module, names in requested:
            self._select_statements(module, names, selected, order)
        return [
            (module, node)
            for module in order
            for node in module.top_level
            if node in selected[module] and not self._get_inlined_module(module, node)
        ]

    def _select_statements(
        self,
        module: PythonModule,
        names: Iterable[str],
        selected: dict[PythonModule, set[ast.stmt]],
        order: list[PythonModule],
    ) -> None:
        """Add the statements that `names` transitively need to `selected`, and their modules to `order`."""
        nodes, pending = selected.setdefault(module, set()), [*sorted(names), "*"]
        while pending:
            for node in module.bindings.get(pending.pop(), ()):
                if node not in nodes:
                    nodes.add(node)
                    if node not in self._free_names:
                        self._free_names[node] = sorted(find_free_names(node))
                    pending += self._free_names[node]
                    if other := self._get_inlined_module(module, node):
                        self._select_statements(other, find_bound_names(node), selected, order)
                        if module in order:
                            order.remove(module)
        if module not in order:
            order.append(module)

    def _get_inlined_module(self, module: PythonModule, node: ast.stmt) -> PythonModule | None:
        """Return the resolvable module that `node` imports from; None unless it is an unaliased `from` import."""
        if isinstance(node, ast.ImportFrom) and not node.names[0].asname:
            return self._resolve_module(module, module.resolve_import(node))
        return None


def _split_import(node: ast.stmt) -> Iterator[ast.stmt]:
    """Yield one import statement per imported name, or `node` itself if it is no import."""
    if not isinstance(node, Import):
        yield node
        return
    for alias in node.names:
        single = copy.copy(node)
        single.names = [alias]
        yield single


def _iterate_names(node: ast.AST) -> Iterator[ast.Name]:
    return (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))


def _find_mutated_names(node: ast.stmt) -> set[str]:
    """Return the `x` of `x.y = 1`, `x[0] = 1` and `x.add(1)`."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        targets = [node.value.func]
    else:
        targets = node.targets if isinstance(node, ast.Assign) else []
    return {
        target.value.id
        for target in targets
        if isinstance(target, ast.Attribute | ast.Subscript) and isinstance(target.value, ast.Name)
    }
