"""Builds calls of a function from its docstring and annotations, and variations of those calls."""

import ast
import doctest
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise, zip_longest
from random import Random
from typing import Any

from rsi.mining.functions import string_formats
from rsi.mining.functions.function_selection import FunctionDefinition
from rsi.mining.functions.instrumentation.input_features import extract_input_features
from rsi.mining.functions.string_formats import PLACEHOLDER, QUOTED, documents_format, parses_text
from rsi.programs.python_modules import PythonModule, find_bound_names, find_free_names, parse_module
from rsi.programs.value_mutation import mutate_value

# Values that hardly any precondition excludes: positive, in order, without repeats and of one length.
DEFAULT_VALUES: dict[str, list[Any]] = {
    "int": [2, 3, 5, 8],
    "float": [0.25, 0.5, 0.75, 0.875],
    "bool": [True, False],
    "str": ["apple", "cherry", "lemon", "peach"],
    "bytes": [b"apple", b"cherry", b"lemon", b"peach"],
}
SEQUENCE_ANNOTATION = re.compile(r"(?:\w+\.)*(?:list|List|Sequence|Iterable|Collection)\[(\w+)\]")
LITERAL = re.compile(rf"{QUOTED}|\{{.*?\}}+|\[.*?\]+|\([^()]*,[^()]*\)|-?\b\d+(?:\.\d+)?\b|\b(?:True|False)\b")


@dataclass(frozen=True)
class CallCase:
    setup: str  # statements, imports included
    call: str  # an expression
    observed: tuple[str, ...] = ()  # variables whose value afterwards is part of the result
    expected_output: str | None = None  # the output that a docstring gives

    @property
    def code(self) -> str:
        return f"{self.setup}\n{self.call}\n"


def extract_prose(docstring: str) -> str:
    """Return `docstring` on one line, without its doctests."""
    return " ".join(re.sub(r"(?ms)^\s*>>>.*?(?:^\s*$|\Z)", "", docstring).split())


def extract_doctest_cases(docstring: str, module: PythonModule) -> list[CallCase]:
    """Return a case for each expression in the doctests of `docstring`, with the statements that it depends on."""
    try:
        examples = doctest.DocTestParser().get_examples(docstring)
    except ValueError:
        return []
    preceding: list[ast.stmt] = []
    cases = []
    for example in examples:
        with suppress(SyntaxError):
            for node in [] if example.options.get(doctest.SKIP) else parse_module(example.source).body:
                if isinstance(node, ast.Expr):
                    case = build_case_with_setup(preceding, _unwrap_print(node.value), module)
                    cases.append(replace(case, expected_output=None if example.exc_msg else example.want))
                if not example.exc_msg:
                    preceding.append(node)
    return cases


def build_case_with_setup(preceding: list[ast.stmt], call: ast.expr, module: PythonModule | None = None) -> CallCase:
    """Return a case of `call` and the `preceding` statements that affect it. Free names come from `module`."""
    assignments = (node for node in preceding if isinstance(node, ast.Assign | ast.AnnAssign))
    variables = set().union(*map(find_bound_names, assignments))
    required_names, setup = find_free_names(call), []
    for node in reversed(preceding):
        if find_bound_names(node) & (required_names | {"*"}) or find_free_names(node) & required_names & variables:
            setup.append(ast.unparse(node))
            required_names |= find_free_names(node)
    names = sorted(required_names & module.bindings.keys()) if module else []
    imports = [f"from {module.name} import {', '.join(names)}"] if module and names else []
    if module and (package := module.name.partition(".")[0]) in required_names - variables - module.bindings.keys():
        imports.insert(0, f"import {package}")  # examples often omit this import
    simple = isinstance(call, ast.Call | ast.Name | ast.Attribute | ast.Subscript | ast.ListComp | ast.Tuple)
    source = ast.unparse(call) if simple else f"({ast.unparse(call)})"
    observed = tuple(sorted(find_free_names(call) & variables))
    return CallCase("\n".join([*imports, *reversed(setup)]), source, observed)


def _unwrap_print(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(func=ast.Name(id="print"), args=[ast.Call() as value], keywords=[]):
            return value
    return node


def extract_prose_cases(function: FunctionDefinition, docstring: str) -> list[CallCase]:
    """Return a case for each string literal in the prose of `docstring`, with the next literal as expected output."""
    values = []
    for text in LITERAL.findall(extract_prose(docstring)):
        with suppress(SyntaxError, ValueError, TypeError):
            values.append(ast.literal_eval(parse_module(text).body[0].value))  # type: ignore[attr-defined]
    pairs = pairwise(values) if len(_get_required_parameters(function)) == 1 else ()
    return [
        replace(_build_call(function, [argument]), expected_output=f"{result!r}\n")
        for argument, result in pairs
        if isinstance(argument, str) and not PLACEHOLDER.search(argument)
    ]


def generate_cases_from_annotations(function: FunctionDefinition, docstring: str) -> list[CallCase]:
    """Return calls with DEFAULT_VALUES, unless a required parameter's type has none or it is text in a format."""
    parameters = _get_required_parameters(function)
    annotations = [ast.unparse(node.annotation).strip("'") if node.annotation else "" for node in parameters]
    choices = list(map(_get_default_values, annotations))
    takes_text = re.search(r"\b(str|bytes)\b", " ".join(annotations))
    names = " ".join(node.arg for node in parameters).replace("_", " ")
    has_format = documents_format(f"{names} {extract_prose(docstring)}") or parses_text(function.body)
    if not choices or not all(choices) or (takes_text and has_format):
        return []
    cases = []
    for start in range(3):
        values = [options[(start + index) % len(options)] for index, options in enumerate(choices)]
        if all(type(value) in (int, float) for value in values):
            values.sort()  # as in (low, high)
        cases.append(_build_call(function, values))
    return cases


def _get_required_parameters(function: FunctionDefinition) -> list[ast.arg]:
    """Return the positional parameters without a default, or none if a call also needs a receiver."""
    signature = function.node.args
    parameters = signature.posonlyargs + signature.args if function.kind in ("function", "staticmethod") else []
    return parameters[: len(parameters) - len(signature.defaults)]


def _build_call(function: FunctionDefinition, values: list[Any]) -> CallCase:
    """Build a case that calls `function` with `values` for its required parameters."""
    variables = {f"{node.arg}_": value for node, value in zip(_get_required_parameters(function), values, strict=True)}
    setup = [f"from {function.module.name} import {function.qualname.partition('.')[0]}"]
    setup += [f"{name} = {value!r}" for name, value in variables.items()]
    return CallCase("\n".join(setup), f"{function.qualname}({', '.join(variables)})", tuple(variables))


def _get_default_values(annotation: str) -> list[Any]:
    """Return sample argument values for the type `annotation`, or [] if it is unsupported."""
    for option in annotation.split(" | "):
        if option in DEFAULT_VALUES:
            return DEFAULT_VALUES[option]
        if (sequence := SEQUENCE_ANNOTATION.fullmatch(option)) and (items := DEFAULT_VALUES.get(sequence[1])):
            return [items[:3], items[-3:]]
    return []


def generate_case_variations(
    function: FunctionDefinition, docstring: str, seeds: list[CallCase], rng: Random, limit: int
) -> list[CallCase]:
    """Return up to `limit` cases that differ from a seed in one literal, round-robin over `seeds`."""
    text = f"{ast.unparse(function.node.args)}\n{extract_prose(function.docstring)}\n{function.body_text}"
    quoted_words = set(re.findall(r"""['"`]([^'"`\s]+)['"`]""", text))
    has_format = documents_format(extract_prose(docstring))
    per_seed = [_mutate_case(seed, function.name, quoted_words, has_format, rng) for seed in seeds]
    return list(islice(dict.fromkeys(filter(None, chain(*zip_longest(*per_seed)))), limit))


def _mutate_case(seed: CallCase, name: str, quoted_words: set[str], has_format: bool, rng: Random) -> list[CallCase]:
    """Return shuffled copies of `seed`, each with one literal changed."""
    cases = []
    for field in ("setup", "call"):
        lines = getattr(seed, field).encode().split(b"\n")
        with suppress(SyntaxError):
            tree = parse_module(getattr(seed, field))
            for node, value, is_argument in _iterate_literals(tree, name, is_argument=False):
                if isinstance(value, str) and value in quoted_words:  # one of a few options, such as a mode
                    continue
                before, line, after = lines[: node.lineno - 1], lines[node.lineno - 1], lines[node.lineno :]
                values = mutate_value(value, rng)
                allowed = extract_input_features({"": value}) | {": unsorted", ": repeats"}
                for other in string_formats.filter_format_preserving_values(value, values) if has_format else values:
                    # The input domain is checked on the arguments, where a literal inside iter(...) is not visible.
                    if is_argument or extract_input_features({"": other}) <= allowed:
                        changed = line[: node.col_offset] + repr(other).encode() + line[node.end_col_offset :]
                        text = b"\n".join([*before, changed, *after]).decode()
                        setup, call = (text, seed.call) if field == "setup" else (seed.setup, text)
                        cases.append(CallCase(setup, call, seed.observed))
    rng.shuffle(cases)
    return cases


def _iterate_literals(node: ast.AST, name: str, is_argument: bool) -> Iterator[tuple[ast.expr, Any, bool]]:
    """Yield (node, value, whether it is passed directly to the function `name`) for each outermost literal."""
    if isinstance(node, ast.Constant | ast.List | ast.Tuple | ast.Set | ast.Dict | ast.UnaryOp):
        with suppress(ValueError, TypeError):
            yield node, ast.literal_eval(node), is_argument
            return
    if isinstance(node, ast.Call):
        callee = ast.unparse(node.func)
        if callee == "pickle.loads":
            return
        is_argument = callee.rpartition(".")[2] == name
    elif isinstance(node, ast.Assign):
        is_argument = ast.unparse(node.targets[0]).endswith("_")  # as call_recorder and _build_call name arguments
    elif not isinstance(node, ast.keyword):
        is_argument = False
    if not isinstance(node, ast.JoinedStr | ast.Lambda | ast.FunctionDef | ast.ClassDef):
        for child in ast.iter_child_nodes(node):
            yield from _iterate_literals(child, name, is_argument)
