"""Converts the repository's tests to self-contained snippets, with their fixtures and parameters inlined.

A snippet runs in a millisecond where pytest needs hundreds, and needs no file that a task must hide. This handles the
usual ways of writing tests. A snippet that is inlined incorrectly fails on the reference, and is dropped then.
"""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from random import Random

from rsi.mining.functions.pytest_parser import PytestFile, PytestFunction, PytestScope, get_mark_name
from rsi.programs.python_modules import DependencySlicer, PythonModule, find_free_names

MAX_COMBINATIONS = 16  # of one test's parameters
MAX_SNIPPET_CHARS = 12_000
EXCLUDED_MARKS = {"skip", "xfail", "given", "slow", "network", "stress"}
SLOW_OR_RANDOM = re.compile(r"sleep\((?!0\))|subprocess|multiprocessing|random\.")
# Lines that set `{0}` to one of pytest's own fixtures.
BUILTIN_FIXTURES = {
    "monkeypatch": "import pytest\n{0} = stack.enter_context(pytest.MonkeyPatch.context())",
    "tmp_path": "import pathlib, tempfile\n{0} = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))",
    "tmpdir": "import py, tempfile\n{0} = py.path.local(stack.enter_context(tempfile.TemporaryDirectory()))",
    "recwarn": "import pytest\n{0} = stack.enter_context(pytest.WarningsRecorder(_ispytest=True))\n"
    "import warnings\nwarnings.simplefilter('always')",
    "capsys": "from _pytest import capture\n{0} = capture.CaptureFixture(capture.SysCapture, None, _ispytest=True)\n"
    "{0}._start()\nstack.callback({0}.close)",
    "anyio_backend_name": "{0} = 'asyncio'",
    "anyio_backend_options": "{0} = dict()",
}
UNITTEST_SETUP = """if hasattr(self_, 'doCleanups'):
    self_.setUpClass()
    stack.callback(self_.doCleanups)
    self_.setUp()
    stack.callback(self_.tearDown)"""

Row = dict[str, ast.expr]  # a value for each of some names


class UnsupportedFixtureError(Exception):
    """The test needs something that only pytest can give it."""


class SnippetExtractor:
    def __init__(self, tests: Sequence[PythonModule]):
        self._files = {module.name: PytestFile(module) for module in tests}
        self._slicer = DependencySlicer(self._find_helper_module)
        self._unparsed: dict[ast.AST, tuple[str, set[str]]] = {}

    def extract_snippets_by_file(self) -> Iterator[list[str]]:
        for file in self._files.values():
            packages = file.module.name.split(".")[:-1]
            names = (".".join([*packages[:depth], "conftest"]) for depth in range(len(packages) + 1))
            outer = [*(self._files[name].module_scope for name in names if name in self._files), file.module_scope]
            snippets = [*chain(*(self._inline_test(test, outer, None) for test in file.module_scope.tests.values()))]
            for name in (name for name, scope in file.classes.items() if name.startswith("Test") or scope.bases):
                hierarchy = file.get_class_hierarchy(name)
                tests = {name: test for scope in hierarchy for name, test in scope.tests.items()}
                snippets += chain(*(self._inline_test(test, outer + hierarchy, name) for test in tests.values()))
            yield list(dict.fromkeys(snippets))

    def _find_helper_module(self, importer: PythonModule, name: str) -> PythonModule | None:
        sibling = f"{importer.name.rpartition('.')[0]}.{name}"
        file = self._files.get(name) or self._files.get(sibling)
        return file.module if file else None

    def _inline_test(self, test: PytestFunction, scopes: list[PytestScope], owner: str | None) -> Iterator[str]:
        """Yield a standalone script per sampled parameter row of `test`; skip unsupported, slow or random ones."""
        marks = test.marks + [mark for scope in scopes for mark in scope.marks]
        if EXCLUDED_MARKS.intersection(map(get_mark_name, marks)):
            return
        with suppress(UnsupportedFixtureError, IndexError, ValueError, RecursionError):
            for row in _sample_parameters(test, marks, scopes):
                script = _TestScript(test, scopes, owner, row)
                code = self._render_script(script)
                if len(code) <= MAX_SNIPPET_CHARS and not SLOW_OR_RANDOM.search(code):
                    yield code

    def _render_script(self, script: _TestScript) -> str:
        names = [(function.module, self._unparse(function.node)[1]) for function in script.functions]
        nodes = [node for _, node in self._slicer.find_required_statements(names + script.required_names)]
        nodes += [function.node for function in script.functions]
        parts = dict.fromkeys(["import contextlib", *(self._unparse(node)[0] for node in nodes)])
        body = "\n".join(script.lines).replace("\n", "\n        ")
        code = "\n".join(parts) + f"\ndef scenario():\n    with contextlib.ExitStack() as stack:\n        {body}\n"
        return '__file__ = "check.py"\n' * ("__file__" in code) + code + "assert scenario() is None\n"

    def _unparse(self, node: ast.AST) -> tuple[str, set[str]]:
        """Return the source and the free names of `node`, cached."""
        if node not in self._unparsed:
            self._unparsed[node] = ast.unparse(node), find_free_names(node)
        return self._unparsed[node]


class _TestScript:
    """The lines that set up and call one test, with one row of parameters. `x_` holds the value of `x`."""

    def __init__(self, test: PytestFunction, scopes: list[PytestScope], owner: str | None, row: Row):
        self.lines: list[str] = []
        self.functions: list[PytestFunction] = []
        self.required_names: list[tuple[PythonModule, set[str]]] = []
        self._test, self._row, self._defined = test, row, set[str]()
        self._fixtures = _collect_fixtures(scopes)
        if owner:
            self._create_instance(owner, has_bases=bool(scopes[-1].bases))
        for name in _list_implicit_fixtures(test, scopes):
            self._define_value(name)
        call = self._format_call(test, test.node.name)
        is_async = isinstance(test.node, ast.AsyncFunctionDef)
        self.lines.append(f"import asyncio\nasyncio.run({call})" if is_async else call)

    def _create_instance(self, owner: str, has_bases: bool) -> None:
        """Append the lines that instantiate the test class `owner` and run its setup methods."""
        self.required_names.append((self._test.module, {owner}))
        self.lines.append(f"self_ = {owner}()")
        if has_bases:
            self.lines.append(UNITTEST_SETUP)
        if method := re.search(r"def setup_method\(self(,?)", self._test.module.source):
            self.lines.append(f"getattr(self_, 'setup_method', lambda *_: None)({'None' * len(method[1])})")

    def _define_value(self, name: str) -> None:
        """Append the lines that bind the parameter or fixture `name` to the variable `name_`, once."""
        if name in self._defined:
            return
        self._defined.add(name)
        if name in self._row:
            self.lines.append(f"{name}_ = {self._format_value(name, self._test.module)}")
        elif function := self._fixtures.get(name):
            if isinstance(function.node, ast.AsyncFunctionDef):
                raise UnsupportedFixtureError(name)
            call = self._format_call(function, name)
            yields = any(isinstance(node, ast.Yield) for node in ast.walk(function.node))
            steps = f"steps = {call}\n{name}_ = next(steps)\nstack.callback(next, steps, None)"
            self.lines.append(steps if yields else f"{name}_ = {call}")
        elif name in BUILTIN_FIXTURES:
            self.lines.append(BUILTIN_FIXTURES[name].format(f"{name}_"))
        else:
            raise UnsupportedFixtureError(name)

    def _format_call(self, function: PytestFunction, name: str) -> str:
        """Define the arguments of `function`, add it to the script and return the source of its call."""
        arguments = ["self_"] * function.is_method
        for parameter in function.parameters:
            if parameter == "request" and parameter not in self._row:
                value = self._format_value(f"{name}.param", function.module) if f"{name}.param" in self._row else "None"
                self.lines.append("import types")
                arguments.append(f"request=types.SimpleNamespace(param={value}, addfinalizer=stack.callback)")
            else:
                self._define_value(parameter)
                arguments.append(f"{parameter}={parameter}_")
        self.functions.append(function)
        return f"{function.node.name}({', '.join(arguments)})"

    def _format_value(self, name: str, module: PythonModule) -> str:
        self.required_names += [(owner, find_free_names(self._row[name])) for owner in (module, self._test.module)]
        return ast.unparse(self._row[name])


def _collect_fixtures(scopes: list[PytestScope]) -> dict[str, PytestFunction]:
    return {name: function for scope in scopes for name, function in scope.fixtures.items()}


def _list_implicit_fixtures(test: PytestFunction, scopes: list[PytestScope]) -> list[str]:
    """Return the fixtures that `test` uses without a parameter.

    Those of a conftest.py are excluded. They mostly clean up, and an unsupported one would fail every test.
    """
    fixtures = _collect_fixtures(scopes)
    marks = test.marks + [mark for scope in scopes for mark in scope.marks]
    options = {name: f.get_fixture_option("autouse") for name, f in fixtures.items() if f.module is test.module}
    autouse = [name for name, option in options.items() if getattr(option, "value", None) is True]
    named = [ast.literal_eval(name) for mark in marks if get_mark_name(mark) == "usefixtures" for name in mark.args]
    return autouse + named


def _sample_parameters(test: PytestFunction, marks: list[ast.Call], scopes: list[PytestScope]) -> Iterator[Row]:
    """Yield at most `MAX_COMBINATIONS` combinations of the test's `parametrize` and fixture parameters."""
    axes = [_parse_parametrize(mark, test.module) for mark in marks if get_mark_name(mark) == "parametrize"]
    fixtures = _collect_fixtures(scopes)
    names = test.parameters + _list_implicit_fixtures(test, scopes)
    for name in names:
        if function := fixtures.get(name):
            names += [parameter for parameter in function.parameters if parameter not in names]
            is_overridden = any(f"{name}.param" in row for axis in axes for row in axis)
            if (values := function.get_fixture_option("params")) and not is_overridden:
                axes.append(_build_rows([f"{name}.param"], values, function.module, unpack=False))
    total = math.prod(map(len, axes))
    for number in sorted(Random(test.node.name).sample(range(min(total, 10**9)), min(total, MAX_COMBINATIONS))):
        row: Row = {}
        for axis in axes:
            number, index = divmod(number, len(axis))
            row |= axis[index]
        yield row


def _parse_parametrize(mark: ast.Call, module: PythonModule) -> list[Row]:
    options = dict(zip(("argnames", "argvalues"), mark.args, strict=False))
    options |= {keyword.arg: keyword.value for keyword in mark.keywords if keyword.arg}
    if not {"argnames", "argvalues"} <= options.keys():
        raise UnsupportedFixtureError("parametrize")
    argnames = ast.literal_eval(options["argnames"])
    names = argnames.replace(",", " ").split() if isinstance(argnames, str) else list(argnames)
    indirect = ast.literal_eval(options["indirect"]) if "indirect" in options else ()
    names = [f"{name}.param" if indirect is True or name in (indirect or ()) else name for name in names]
    return _build_rows(names, options["argvalues"], module, unpack=len(names) > 1 or not isinstance(argnames, str))


def _build_rows(names: list[str], values: ast.expr, module: PythonModule, unpack: bool) -> list[Row]:
    """Convert the parameter list `values` to one mapping from `names` to expressions per item."""
    match module.bindings.get(getattr(values, "id", "")):
        case [ast.Assign(value=ast.List() | ast.Tuple() as listed)]:
            values = listed
    if isinstance(values, ast.List | ast.Tuple) and not any(isinstance(item, ast.Starred) for item in values.elts):
        items = values.elts
    else:  # the number of values is known only at run time
        selectors = (f"(lambda rows: rows[{number * 101} % len(rows)])" for number in range(MAX_COMBINATIONS // 2))
        items = [ast.parse(f"{selector}(list(({ast.unparse(values)})))", mode="eval").body for selector in selectors]
    rows = []
    for item in items:
        if isinstance(item, ast.Call) and ast.unparse(item.func) in ("pytest.param", "param"):
            parts = item.args
        elif unpack and isinstance(item, ast.List | ast.Tuple):
            parts = item.elts
        elif unpack:
            parts = [ast.Subscript(item, ast.Constant(index), ast.Load()) for index in range(len(names))]
        else:
            parts = [item]
        if len(parts) == len(names):
            rows.append(dict(zip(names, parts, strict=True)))
    return rows
