"""Makes pytest's failure reports cheap, so that reporting cannot turn a rejection into a timeout.

For each frame of each failure, pytest locates, reads and parses the whole source file. With these patches it prints
the same text from a cache. Every interpreter in a job imports this file at startup, so no pytest option disables it.
It stands alone and keeps to Python 3.7, because it also runs in tasks' own images.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False  # importing typing would slow down each interpreter's startup
if TYPE_CHECKING:
    from typing import Any

TARGET = "_pytest._code.code"
MAX_CPU_SECONDS = 2  # for the tracebacks of one process; later failures report only their exception
_DEFINITION_PREFIXES = ("def ", "async def ", "class ", "@")


class PatchingFinder:
    """An import hook that patches TARGET once it is loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != TARGET:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if not spec or "-packages" not in spec.origin:  # a checkout of pytest may be the program under test
            return None
        exec_module = spec.loader.exec_module

        def exec_and_patch(module: Any) -> None:
            exec_module(module)
            if hasattr(module, "getstatementrange_ast"):  # pytest 6 and later
                _cache_sources(module)
                _cache_statement_ranges(module)
                _limit_cpu_time(module)

        spec.loader.exec_module = exec_and_patch
        return spec


def _cache_sources(module: Any) -> None:
    import inspect
    import linecache

    read_path, read_source = module.Code.path.fget, module.Code.fullsource.fget
    paths: dict[str, Any] = {}
    sources: dict[str, Any] = {}

    def get_path(code: Any) -> Any:
        name = code.raw.co_filename
        if name not in paths or not os.path.isabs(name):
            paths[name] = read_path(code)
        return paths[name]

    def get_source(code: Any) -> Any:
        name = code.raw.co_filename
        if not os.path.isfile(name):
            return read_source(code)
        linecache.checkcache(name)
        lines = linecache.getlines(name)
        if name not in sources or sources[name][0] is not lines:
            # Before it reads a file, `inspect` would search every loaded module for the one that came from it.
            get_module, inspect.getmodule = inspect.getmodule, lambda *_: None
            try:
                sources[name] = lines, read_source(code)
            finally:
                inspect.getmodule = get_module
        return sources[name][1]

    module.Code.path, module.Code.fullsource = property(get_path), property(get_source)


def _cache_statement_ranges(module: Any) -> None:
    import contextlib

    compute_range = module.getstatementrange_ast

    def compute_range_within(line: int, source: Any, start: int, end: int) -> Any:
        trees = vars(source).setdefault("_trees", {})
        tree = trees.setdefault((start, end), None)  # it stays None if these lines do not parse
        trees[start, end], first, last = compute_range(line - start, source[start:end], astnode=tree)
        return None, start + first, start + last

    def get_range(line: int, source: Any, assertion: bool = False, astnode: Any = None) -> Any:
        with contextlib.suppress(SyntaxError, IndexError):  # a boundary is inside a string or an expression
            bounds = _find_definition(source.lines, line)
            if vars(source).get("_trees", {}).get(bounds, True):
                return compute_range_within(line, source, *bounds)
        return compute_range_within(line, source, 0, len(source.lines))

    module.getstatementrange_ast = get_range


def _find_definition(lines: list[str], line: int) -> tuple[int, int]:
    """The indexes at which the top-level definition that contains `line` and the next one start."""

    def is_start(index: int) -> bool:
        return lines[index].startswith(_DEFINITION_PREFIXES) and not lines[index - 1]

    return next(filter(is_start, range(line, 0, -1)), 0), next(
        filter(is_start, range(line + 1, len(lines))), len(lines)
    )


def _limit_cpu_time(module: Any) -> None:
    """Bounds what no cache helps, such as a huge function or arguments with a slow `repr`."""
    format_failure, get_cpu_seconds = module.ExceptionInfo.getrepr, time.process_time
    spent_seconds = 0.0

    def getrepr(self: Any, *arguments: Any, **options: Any) -> Any:
        nonlocal spent_seconds
        if spent_seconds > MAX_CPU_SECONDS:
            return format_failure(self, style="no", chain=False)
        start_seconds = get_cpu_seconds()
        try:
            return format_failure(self, *arguments, **options)
        finally:
            spent_seconds += get_cpu_seconds() - start_seconds

    module.ExceptionInfo.getrepr = getrepr


sys.meta_path.insert(0, PatchingFinder())
