"""Runs the repository's tests and doctests once, and records which of them reach each function, and its calls."""

import inspect
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, zip_longest
from types import FrameType
from typing import Any

from .fork_runner import CHECK_FILE, CHECK_MODULE, map_in_subprocess
from .protocol import CallsRequest, RankedItem, RecordedCalls, TargetFunction
from .tracer import CallTracer, get_frame_arguments, get_target_location
from .value_serialization import ATOMIC_TYPES, format_imports, value_to_source
from .variant_runner import index_functions_by_location

MAX_CPU_SECONDS = 1.0
MAX_SNIPPET_SECONDS = 0.25
MAX_CALLS_PER_SNIPPET = 6
MAX_CALLS_PER_GROUP = 40  # for one function in one group of snippets
MAX_DEPTH = 9
MAX_SELECTED_ITEMS = 30  # snippets, and also calls, for one function


def record_calls(request: CallsRequest) -> dict[str, RecordedCalls]:
    """Return the best snippets and calls of each target that was reached, by its key."""
    recorder = _CallRecorder(request["targets"])
    recorded = defaultdict[str, RecordedCalls](lambda: {"visits": [], "calls": []})
    for group in request["groups"]:
        traces = map_in_subprocess(group, recorder.trace_snippet, MAX_CPU_SECONDS)
        for (index, code), trace in zip(group, traces, strict=True):
            for key, depth, step_count, arcs, cases in trace or ():
                is_indirect = key.rpartition(".")[2] not in code
                recorded[key]["visits"].append(([is_indirect, depth, step_count], index, arcs))
                recorded[key]["calls"] += [([depth, len(case["setup"])], case, arcs) for case in cases]
    for entry in recorded.values():
        entry["visits"], entry["calls"] = select_diverse_items(entry["visits"]), select_diverse_items(entry["calls"])
    return recorded


def select_diverse_items(ranked: list[RankedItem]) -> list[RankedItem]:
    """Return the best items of `ranked`, round-robin over the execution paths through the function."""
    by_path = defaultdict(list)
    for entry in sorted(ranked, key=lambda entry: entry[0]):
        by_path[tuple(entry[2])].append(entry)
    return [entry for entry in chain(*zip_longest(*by_path.values())) if entry][:MAX_SELECTED_ITEMS]


class _CallRecorder:
    def __init__(self, targets: list[TargetFunction]):
        self._targets = targets
        self._recorded: defaultdict[str, set[str]] = defaultdict(set)
        self._failure_counts: Counter[str] = Counter()
        index_functions_by_location()  # once, before the forks

    def trace_snippet(self, snippet: tuple[int, str]) -> list[tuple[Any, ...]] | None:
        """Return (key, call depth, step count, arcs, cases) for each target reached, or None if failed or slow."""
        self._depths = defaultdict[str, int](lambda: MAX_DEPTH)
        self._entry_counts: Counter[str] = Counter()
        self._calls: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        tracer, start = CallTracer(self._targets, self._record_entry), time.process_time()
        try:
            with tracer.trace_calls():
                exec(compile(snippet[1], CHECK_FILE, "exec"), {"__name__": CHECK_MODULE})
        except BaseException:
            return None
        if time.process_time() - start > MAX_SNIPPET_SECONDS:
            return None
        depths, calls = self._depths, self._calls
        return [(key, depths[key], tracer.steps, sorted(arcs), calls[key]) for key, arcs in tracer.arcs.items()]

    def _record_entry(self, target: TargetFunction, frame: FrameType) -> None:
        """Record the call in `frame` as a case, unless it is a duplicate, unserializable or over a limit."""
        key = target["key"]
        self._entry_counts[key] += 1
        if self._entry_counts[key] > MAX_CALLS_PER_SNIPPET:
            return
        self._depths[key] = min(_get_call_depth(frame), self._depths[key])
        recorded = self._recorded[key]
        is_coroutine = frame.f_code.co_flags & inspect.CO_COROUTINE
        if len(recorded) + self._failure_counts[key] < MAX_CALLS_PER_GROUP and not is_coroutine:
            try:
                case = _build_case(target, frame)
            except Exception:  # an argument that cannot be serialized; the snippet as a whole still counts
                self._failure_counts[key] += self._entry_counts[key] == 1
                return
            if (text := case["setup"] + case["call"]) not in recorded:
                recorded.add(text)
                self._calls[key].append(case)


def _get_call_depth(frame: FrameType) -> int:
    """Return the number of frames between the snippet and `frame`, up to MAX_DEPTH."""
    depth, caller = 0, frame.f_back
    while caller and caller.f_code.co_filename != CHECK_FILE and depth < MAX_DEPTH:
        depth, caller = depth + 1, caller.f_back
    return depth


def _build_case(target: TargetFunction, frame: FrameType) -> dict[str, Any]:
    """Return the call that starts in `frame` as source code."""
    imports: set[str] = set()
    variables: dict[str, str] = {}

    def serialize(name: str, value: Any) -> str:
        text = value_to_source(value, imports)
        if type(value) in (*ATOMIC_TYPES, float, tuple) or inspect.isroutine(value) or inspect.isclass(value):
            return text
        variables[f"{name}_"] = text  # named, so that changes to it can be seen afterwards
        return f"{name}_"

    values = get_frame_arguments(frame)
    function = index_functions_by_location()[get_target_location(target)][0]
    parameters = list(inspect.signature(function, follow_wrapped=False).parameters.values())
    name, setup = target["name"], []
    if target["kind"] in ("function", "staticmethod"):
        callee = target["qualname"]
        setup.append(f"from {target['module']} import {callee.partition('.')[0]}")
    else:
        receiver = values[parameters.pop(0).name]
        if name in ("__init__", "__new__"):
            callee = value_to_source(type(receiver) if name == "__init__" else receiver, imports)
        else:
            callee = f"{serialize('self', receiver)}.{name}"
    if target["kind"] != "property":
        callee += f"({', '.join(_format_arguments(parameters, values, serialize))})"
    setup += [f"{variable} = {text}" for variable, text in variables.items()]
    return {"setup": "\n".join(format_imports(imports) + setup), "call": callee, "observed": list(variables)}


def _format_arguments(parameters: list[inspect.Parameter], values: dict[str, Any], serialize: Any) -> Iterator[str]:
    has_varargs = any(parameter.kind is parameter.VAR_POSITIONAL and values[parameter.name] for parameter in parameters)
    for parameter in parameters:
        name, value, kind = parameter.name, values[parameter.name], parameter.kind
        is_positional = has_varargs or parameter.default is parameter.empty
        if kind is parameter.VAR_POSITIONAL:
            yield from (serialize(f"{name}{index}", item) for index, item in enumerate(value))
        elif kind is parameter.VAR_KEYWORD:
            yield from (f"{key}={serialize(key, item)}" for key, item in value.items())
        elif kind is parameter.POSITIONAL_ONLY or (kind is parameter.POSITIONAL_OR_KEYWORD and is_positional):
            yield serialize(name, value)
        elif value is not parameter.default:
            yield f"{name}={serialize(name, value)}"
