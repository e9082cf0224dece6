"""Runs checks on variants of a function."""

import __future__

import gc
import importlib
import sys
from collections import defaultdict
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType

from .fork_runner import CHECK_FILE, CHECK_MODULE, WORKSPACE, map_in_subprocess
from .protocol import ERRORED, FAILED, PASSED, TIMED_OUT, Outcomes, TargetFunction, VariantRunRequest
from .tracer import CodeLocation, get_code_location, get_target_location

_compile_check = cache(partial(compile, filename=CHECK_FILE, mode="exec"))


def run_variants(requests: list[VariantRunRequest]) -> list[list[Outcomes]]:
    """Return the outcomes of the checks for each program of each request."""
    index_functions_by_location()  # once, before the forks
    return [[_run_variant(request, source) for source in request["programs"]] for request in requests]


@cache
def index_functions_by_location() -> dict[CodeLocation, list[FunctionType]]:
    """Index the workspace's functions through the garbage collector, since a decorator may hide one from its module."""
    index = defaultdict(list)
    for instance in gc.get_objects():
        if type(instance) is FunctionType and (code := instance.__code__).co_filename.startswith(WORKSPACE):
            index[get_code_location(code)].append(instance)
    return index


def _run_variant(request: VariantRunRequest, source: str | None) -> Outcomes:
    """Run the checks with the target replaced by `source` (None: unchanged); return a character per outcome."""
    install = partial(_reimport_package if request["reimport"] else _replace_code, request["target"], source)
    stop_results = {"end": (), "timeout": (None,), "failure": (None, FAILED, ERRORED)}[request["until"]]
    checks = list(map(_compile_check, request["checks"]))
    results = map_in_subprocess(checks, _run_check, request["timeout"], setup=install, until=stop_results.__contains__)
    return "".join(outcome or TIMED_OUT for outcome in results)


def _run_check(check: CodeType) -> str:
    try:
        exec(check, {"__name__": CHECK_MODULE})
    except AssertionError:
        return FAILED
    except BaseException:
        return ERRORED
    return PASSED


def _replace_code(target: TargetFunction, source: str | None) -> None:
    """Replace the function's code in place, which is far quicker than importing the package again."""
    if source is None:
        return
    try:
        functions = index_functions_by_location()[get_target_location(target)]
        flags = functions[0].__code__.co_flags & __future__.annotations.compiler_flag
        code = compile(f"{target['header']}\n{source}", "<mutant>", "exec", flags=flags)
        for name in target["qualname"].split(".")[-2:]:
            code = next(inner for inner in code.co_consts if isinstance(inner, CodeType) and inner.co_name == name)
        for function in functions:
            function.__code__ = code
    except (IndexError, ValueError, StopIteration):  # not found, or its closure differs, as when super() is gone
        _reimport_package(target, source)


def _reimport_package(target: TargetFunction, source: str | None) -> None:
    """Import the package again, with `source` substituted for the function."""
    for name in list(sys.modules):
        if name.partition(".")[0] == target["module"].partition(".")[0]:
            del sys.modules[name]
    path, original_get_code = WORKSPACE + target["path"], SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if loader.path != path or source is None:
            return original_get_code(loader, name)
        first_line, last_line = target["line_range"]
        lines = Path(path).read_text(encoding="utf-8").split("\n")
        return compile("\n".join([*lines[: first_line - 1], source, *lines[last_line:]]), path, "exec")

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    importlib.import_module(target["module"])
