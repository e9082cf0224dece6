"""A standalone script for the sandbox: evaluates calls on one program and writes their results to a file."""

import importlib
import json
import signal
import sys
from pathlib import Path

# Work is counted in lines rather than seconds, so that a busy machine gives the same results.
MAX_LINES = 20_000
MAX_CPU_SECONDS = 0.25  # for work inside one line, such as a huge power
MAX_TIMEOUTS = 12


class CallTimeout(BaseException):
    """Not an Exception, which the program might catch."""


def raise_timeout(*_: object) -> None:
    raise CallTimeout


def evaluate_call(call: str, namespace: "dict[str, object]") -> str:
    code = compile(call, "<call>", "eval")
    line_count = 0

    def count_line(*_: object):  # type: ignore[no-untyped-def]  # returns itself
        nonlocal line_count
        line_count += 1
        if line_count > MAX_LINES:
            raise CallTimeout
        return count_line

    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS)
    sys.settrace(count_line)
    try:
        value = eval(code, dict(namespace))
        return "{" + ", ".join(sorted(map(repr, value))) + "}" if type(value) is set and value else repr(value)
    finally:
        sys.settrace(None)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def write_results(module: str, name: str, calls: "list[str]", max_chars: int, output_path: str) -> None:
    """Write the results as JSON, with "" for a call that raises, times out or exceeds `max_chars`."""
    signal.signal(signal.SIGVTALRM, raise_timeout)
    destination = Path(output_path).resolve()
    namespace = {name: getattr(importlib.import_module(module), name)}
    results = [""] * len(calls)
    remaining_timeouts = MAX_TIMEOUTS
    for index, call in enumerate(calls):
        try:
            result = evaluate_call(call, namespace)
            results[index] = result if len(result) <= max_chars else ""
        except (Exception, SystemExit):
            pass
        except CallTimeout:
            remaining_timeouts -= 1
            if not remaining_timeouts:
                break
    destination.write_text(json.dumps(results), encoding="utf-8")
