"""Records the values that a function returns or yields while its checks run."""

import ast
import dis
import inspect
import sys
from collections import defaultdict
from contextlib import suppress
from functools import partial
from types import FrameType

from .fork_runner import CHECK_FILE, CHECK_MODULE, map_in_subprocess
from .protocol import TargetFunction
from .tracer import get_code_location, get_target_location

MAX_CPU_SECONDS = 2
MAX_STATEMENTS = 4  # for each check


def record_return_values(requests: list[tuple[TargetFunction, list[str]]]) -> list[list[str]]:
    """Return, for each (target, checks), `return` and `yield from` statements that reproduce the target's results."""
    results = (map_in_subprocess(checks, partial(_trace_check, target), MAX_CPU_SECONDS) for target, checks in requests)
    return [[statement for statements in result for statement in statements or ()] for result in results]


def _trace_check(target: TargetFunction, check: str) -> list[str]:
    """Run `check`; return `return` and `yield from` statements that reproduce the results of `target`."""
    returned: list[str] = []
    yielded = defaultdict[FrameType, list[str]](list)

    def handle_event(frame: FrameType, event: str, value: object) -> None:
        code = frame.f_code
        if event == "return" and get_code_location(code) == get_target_location(target):
            opcode = dis.opname[code.co_code[frame.f_lasti]]  # the event also comes with a `yield` or an `await`
            if opcode.startswith("RETURN_"):
                returned.append(f"return {_format_literal(value)}")
            elif code.co_flags & inspect.CO_GENERATOR:
                yielded[frame].append(_format_literal(value))

    sys.setprofile(handle_event)
    with suppress(BaseException):
        exec(compile(check, CHECK_FILE, "exec"), {"__name__": CHECK_MODULE})
    sys.setprofile(None)
    statements = returned + [f"yield from [{', '.join(items)}]" for items in yielded.values()]
    return list(dict.fromkeys(reversed(statements)))[:MAX_STATEMENTS]  # the outermost call returns last


def _format_literal(value: object) -> str:
    """Return `repr(value)` on one line, or "None" if it is not a literal."""
    with suppress(Exception):
        ast.literal_eval(text := repr(value))
        return " ".join(text.splitlines())
    return "None"
