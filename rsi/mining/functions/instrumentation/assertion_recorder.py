"""Runs a case on the reference and records its behaviour as assertions."""

import dis
import doctest
import itertools
import math
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Set
from functools import partial
from types import FrameType
from typing import Any

from .fork_runner import CHECK_FILE, CHECK_MODULE, WORKSPACE, map_in_subprocess
from .input_features import extract_input_features
from .protocol import AssertionsRequest, RecordedCheck, TargetFunction
from .tracer import CallTracer, get_code_location, get_frame_arguments, get_target_location
from .value_serialization import ATOMIC_TYPES, format_imports, value_to_source

MAX_CPU_SECONDS = 0.2
MAX_ITERATOR_ITEMS = 40  # items taken from an iterator, which may be infinite
MAX_PARTS = 12  # items or attributes that get assertions of their own
# Repeating a run does not show that a result depends on today's date, or on this machine.
NONDETERMINISTIC_CALLS = frozenset(
    {"now", "utcnow", "today", "time", "time_ns", "monotonic", "localtime", "gmtime", "mktime", "astimezone"}
    | {"random", "getrandbits", "urandom", "getcwd", "getpid", "getuid", "uname", "stat", "lstat", "open", "isatty"}
)
CONCRETE_TYPES: dict[type, type] = {str: str, bytes: bytes, Mapping: dict, Set: set, Collection: list}
# A varied path or command could do anything.
FORBIDDEN_EVENTS = ("os.", "shutil.", "socket.", "subprocess.", "webbrowser.", "ctypes.")


def record_assertions(requests: list[AssertionsRequest]) -> list[list[RecordedCheck | None]]:
    """Return a check for each case of each request, or None where the case is unusable."""
    run_cases = partial(map_in_subprocess, cpu_seconds=MAX_CPU_SECONDS, setup=_forbid_side_effects)
    return [run_cases(request["cases"], partial(_record_check, request)) for request in requests]


def _forbid_side_effects() -> None:
    """Install an audit hook that exits the process on a file write or an event in `FORBIDDEN_EVENTS`."""

    def audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or (event.startswith(FORBIDDEN_EVENTS) and event != "os.listdir"):
            os._exit(0)

    sys.dont_write_bytecode = True
    sys.addaudithook(audit_event)


def _record_check(request: AssertionsRequest, case: dict[str, Any]) -> RecordedCheck | None:
    """Run `case` and return assertions of its result; None if it fails, is nondeterministic or misses the target."""
    target, writer = request["target"], _AssertionWriter(request["unordered"])
    result = RecordedCheck(check="", arcs=[], features=[], numbers={}, raised=None, raised_explicitly=False)
    builtins_called: set[str] = set()

    def record_arguments(target: TargetFunction, frame: FrameType) -> None:
        if not (frame.f_back and frame.f_back.f_code is frame.f_code):  # recursive calls are not inputs
            values = get_frame_arguments(frame)
            result["features"] = sorted(extract_input_features(values).union(result["features"]))
            result["numbers"] |= {name: value for name, value in values.items() if type(value) in (int, float)}

    tracer = CallTracer([target], record_arguments)
    try:
        sys.setprofile(lambda _, event, callee: builtins_called.add(callee.__name__) if event == "c_call" else None)
        with tracer.trace_calls():
            result["raised"], result["raised_explicitly"] = writer.run_case(case, target)
    except BaseException:
        return None
    finally:
        sys.setprofile(None)
    if builtins_called & NONDETERMINISTIC_CALLS or not (tracer.arcs and writer.lines):
        return None
    result["check"] = "\n".join(filter(None, [*format_imports(writer.imports), case["setup"], *writer.lines])) + "\n"
    result["arcs"] = sorted(tracer.arcs[target["key"]])
    return result


class _AssertionWriter:
    """Asserts only what a caller can observe, and so neither private attributes nor error messages."""

    def __init__(self, unordered: bool):
        self.lines: list[str] = []
        self.imports: set[str] = set()
        self._unordered = unordered
        self._names = (f"result{number or ''}" for number in itertools.count())

    def run_case(self, case: dict[str, Any], target: TargetFunction) -> tuple[str | None, bool]:
        """Add assertions for `case`. Return the name of the exception, if any, and whether `target` raised it."""
        namespace: dict[str, Any] = {"__name__": CHECK_MODULE}
        exec(compile(case["setup"], CHECK_FILE, "exec"), namespace)
        call = compile(case["call"], CHECK_FILE, "eval")
        try:
            value = eval(call, namespace)
            matches = _matches_output(value, case.get("expected_output"))
            expression, value = self._materialize_iterator(case["call"], value)
        except Exception as error:
            if case.get("expected_output") is not None:
                raise
            return self._assert_raises(case["call"], error, target)
        if not matches:
            raise ValueError(f"the result does not match expected_output={case['expected_output']!r}")
        if self._unordered and type(value) in (list, tuple):
            expression, value = f"sorted({expression}, key=repr)", sorted(value, key=repr)
        self._assert_value(expression, value, 0)
        for name in case["observed"]:
            if not isinstance(namespace.get(name), (*ATOMIC_TYPES, float, tuple, range, Iterator)):
                self._assert_value(name, namespace[name], 1)
        while self.lines and not self.lines[-1].startswith("assert"):
            self.lines.pop()
        return None, False

    def _assert_raises(self, call: str, error: Exception, target: TargetFunction) -> tuple[str | None, bool]:
        """Write a check that `call` raises; return the exception's name and whether the target's `raise` ran."""
        cls = next(cls for cls in type(error).__mro__ if _is_public(cls))
        self.lines = [
            f"raised = False\ntry:\n    result = {call}",
            # Whether a generator fails at once or on first use is an implementation detail.
            f"    if hasattr(result, '__next__'):\n        list(zip(range({MAX_ITERATOR_ITEMS}), result))",
            f"except {value_to_source(cls, self.imports)}:\n    raised = True",
            "assert raised",
        ]
        traceback = error.__traceback__
        while traceback and traceback.tb_next:
            traceback = traceback.tb_next
        assert traceback
        code = traceback.tb_frame.f_code
        is_target = get_code_location(code) == get_target_location(target)
        return cls.__name__, is_target and dis.opname[code.co_code[traceback.tb_lasti]] == "RAISE_VARARGS"

    def _materialize_iterator(self, expression: str, value: Any) -> tuple[str, Any]:
        if not isinstance(value, Iterator):
            return expression, value
        self.imports.add("itertools")
        items = list(itertools.islice(value, MAX_ITERATOR_ITEMS))
        return f"list(itertools.islice({expression}, {MAX_ITERATOR_ITEMS}))", items

    def _assert_value(self, expression: str, value: Any, depth: int) -> None:
        """Add assertions that evaluate `expression` exactly once."""
        expression, value = self._materialize_iterator(expression, value)
        if value is None:
            self.lines.append(f"assert {expression} is None")
        elif _is_literal(value):
            self.lines.append(f"assert {expression} == {value_to_source(value, self.imports)}")
        elif type(value) is float:
            self.imports.add("math")
            is_close = f"isclose({expression}, {value_to_source(value, self.imports)}, abs_tol=1e-12)"
            self.lines.append(f"assert math.{f'isnan({expression})' if math.isnan(value) else is_close}")
        elif depth < 4:
            name = expression if expression.isidentifier() else next(self._names)
            if name != expression:
                self.lines.append(f"{name} = {expression}")
            for part, item in self._iterate_parts(name, value, depth):
                self._assert_value(part, item, depth + 1)

    def _iterate_parts(self, name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        """Yield (expression, expected value) pairs that describe `value`, which is bound to `name`."""
        cls = type(value)
        if cls in (list, tuple, dict):
            yield f"len({name})", len(value)
            keys = [key for key in value if _is_literal(key)] if cls is dict else range(len(value))
            yield from ((f"{name}[{value_to_source(key, self.imports)}]", value[key]) for key in keys[:MAX_PARTS])
        elif cls in (set, frozenset):
            yield f"len({name})", len(value)
        elif isinstance(value, type):
            yield f"{name}.__name__", value.__name__
        elif not callable(value) or _is_in_workspace(cls):
            yield from _iterate_object_parts(name, value, depth, self.imports)


def _iterate_object_parts(name: str, value: Any, depth: int, imports: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield (expression, expected value) pairs for an object's type, contents and public attributes."""
    cls = type(value)
    if depth == 0 and _is_public(cls) and (_is_in_workspace(cls) or not isinstance(value, Collection)):
        yield f"isinstance({name}, {value_to_source(cls, imports)})", True
    for protocol, base in CONCRETE_TYPES.items():
        if isinstance(value, protocol):
            if type(converted := base(value)) is base:
                yield f"{base.__name__}({name})", converted
            break
    else:
        if not isinstance(value, BaseException) and " at 0x" not in (text := str(value)):
            yield f"str({name})", text
    if _is_in_workspace(cls) and depth < 2:
        attributes = [item for item in getattr(value, "__dict__", {}).items() if not item[0].startswith("_")]
        parts = [(f"{name}.{key}", item) for key, item in attributes if key.isidentifier() and _is_literal(item)]
        yield from parts[:MAX_PARTS]


def _matches_output(value: object, expected_output: str | None) -> bool:
    if expected_output is None:
        return True
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    outputs = [""] if value is None and not expected_output else [f"{value!r}\n", f"{value}\n"]
    return any(doctest.OutputChecker().check_output(expected_output, output, options) for output in outputs)


def _is_literal(value: Any, depth: int = 0) -> bool:
    if type(value) in (list, tuple, set, frozenset, dict):
        items = itertools.chain(value, value.values()) if isinstance(value, dict) else value
        return depth < 8 and all(_is_literal(item, depth + 1) for item in items)
    return type(value) in ATOMIC_TYPES


def _is_public(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return not cls.__name__.startswith("_") and getattr(module, cls.__name__, None) is cls


def _is_in_workspace(cls: type) -> bool:
    return (getattr(sys.modules.get(cls.__module__), "__file__", None) or "").startswith(WORKSPACE)
