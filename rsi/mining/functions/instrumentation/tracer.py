"""Traces which target functions are called, with which arguments, and which arcs they take."""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from .fork_runner import CHECK_FILE, WORKSPACE
from .protocol import TargetFunction

CodeLocation = tuple[str, int, str]  # file, first line and name, which identify a code object
MAX_STEPS = 30_000  # code that takes more is too slow to run against every mutant


def get_code_location(code: CodeType) -> CodeLocation:
    return code.co_filename, code.co_firstlineno, code.co_name


def get_target_location(target: TargetFunction) -> CodeLocation:
    return WORKSPACE + target["path"], target["line_range"][0], target["name"]


def get_frame_arguments(frame: FrameType) -> dict[str, Any]:
    arguments = inspect.getargvalues(frame)
    return {name: arguments.locals[name] for name in (*arguments.args, arguments.varargs, arguments.keywords) if name}


class CallTracer:
    def __init__(self, targets: list[TargetFunction], on_entry: Callable[[TargetFunction, FrameType], None]):
        self.steps = 0  # a measure of cost that, unlike time, is the same in every run
        self.arcs: dict[str, set[int]] = {}  # by the target's key; an arc is a pair of lines, as one number
        self._targets = {get_target_location(target): target for target in targets}
        self._on_entry = on_entry

    @contextmanager
    def trace_calls(self) -> Iterator[None]:
        threading.settrace(self._trace_call)
        sys.settrace(self._trace_call)
        try:
            yield
        finally:
            sys.settrace(None)
            threading.settrace(None)

    def _trace_call(self, frame: FrameType, event: str, value: object) -> Any:
        """Count a workspace call as a step; for a target, return a trace function that records its arcs."""
        code = frame.f_code
        if not code.co_filename.startswith((WORKSPACE, CHECK_FILE)):
            return None
        self._count_step_or_exit()
        target = self._targets.get(get_code_location(code))
        if target is None:
            return None
        if frame.f_lineno == code.co_firstlineno:  # and not a generator that resumes
            self._on_entry(target, frame)
        arcs, previous_line = self.arcs.setdefault(target["key"], set()), 0

        def trace_line(frame: FrameType, event: str, value: object) -> Any:
            nonlocal previous_line
            self._count_step_or_exit()
            line = (frame.f_lineno or 0) - code.co_firstlineno if event == "line" else 0
            arcs.add(previous_line * 1000 + line)
            previous_line = line
            return trace_line

        return trace_line

    def _count_step_or_exit(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            os._exit(0)  # an exception could be caught
