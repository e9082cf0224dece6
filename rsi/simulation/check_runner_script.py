"""A standalone script for the sandbox. It writes one JSON line for each result."""

import ast
import importlib
import json
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

RESULTS_FILE = ".rsi-probe"
MAX_CPU_SECONDS = 0.3  # CPU time, so that a busy machine gives the same results
MAX_CALL_CHARS = 400
MAX_CALLS = 1500


class CheckTimeout(BaseException):
    pass


def record_calls(module: str, name: str, verifier: str) -> None:
    """Run the verifier, and write each distinct call that it makes as an assertion."""
    namespace = vars(importlib.import_module(module))
    function, seen = namespace[name], set()

    def record_call(*args: Any, **kwargs: Any) -> Any:
        texts = [*map(_format_literal, args), *(f"{key}={_format_literal(value)}" for key, value in kwargs.items())]
        result = function(*args, **kwargs)
        expected = f"pytest.approx({_format_literal(result)})" if isinstance(result, float) else _format_literal(result)
        check = f"assert {name}({', '.join(texts)}) == {expected}"
        if "\0" not in check and len(check) <= MAX_CALL_CHARS and check not in seen:
            seen.add(check)
            imports = "import pytest\n" if isinstance(result, float) else ""
            _write_result(f"{imports}from {module} import {name}\n{check}")
        if len(seen) >= MAX_CALLS:
            raise SystemExit
        return result

    exec(verifier, {**namespace, name: record_call})


def run_checks(checks: list[str], max_failures: int) -> None:
    """Write "pass", "fail" or "slow" for each check, until one is slow or `max_failures` have failed."""

    def raise_timeout(*_: object) -> None:
        raise CheckTimeout

    signal.signal(signal.SIGPROF, raise_timeout)
    for check in checks:
        verdict = "fail"
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        try:
            with suppress(Exception, SystemExit):
                exec(check, {})
                verdict = "pass"
        except CheckTimeout:
            verdict = "slow"
        signal.setitimer(signal.ITIMER_PROF, 0)
        _write_result(verdict)
        max_failures -= verdict != "pass"
        if verdict == "slow" or not max_failures:
            return


def _format_literal(value: object) -> str:
    """Return the repr of `value` if it round-trips, and otherwise a NUL, which no repr contains."""
    with suppress(Exception):
        text = repr(value)
        if len(text) <= MAX_CALL_CHARS and ast.literal_eval(text) == value:
            return text
    return "\0"


def _write_result(result: str) -> None:
    with _RESULTS_PATH.open("a", encoding="utf-8") as file:
        file.write(json.dumps(result) + "\n")


_RESULTS_PATH = Path(RESULTS_FILE).resolve()  # before a check can change the working directory
