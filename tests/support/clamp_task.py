"""A small task with a panel, and suites of known quality for it."""

from rsi.sandbox.protocol import Environment, Script
from rsi.tasks.formats.function_records import FunctionRow, build_function_task
from rsi.tasks.suite import Suite
from rsi.tasks.view import Program

SIGNATURE = "def clamp(x, low, high):\n"
REFERENCE = SIGNATURE + "    if x < low:\n        return low\n    if x > high:\n        return high\n    return x\n"
VALID = (SIGNATURE + "    return max(low, min(x, high))\n", SIGNATURE + "    return float(sorted([low, x, high])[1])\n")
INVALID = (SIGNATURE + "    return min(x, high)\n", SIGNATURE + "    return max(x, low)\n")
BELOW, ABOVE, INSIDE = "clamp(-1, 0, 3) == 0", "clamp(5, 0, 3) == 3", "clamp(2, 0, 3) == 2"


def create_clamp_task(task_id="demo/clamp", **fields):
    row = {
        "task_id": task_id,
        "instruction": "Implement clamp.",
        "entry_point": "clamp",
        "initial": SIGNATURE + "    raise NotImplementedError\n",
        "reference": REFERENCE,
        "verifier": f"assert {BELOW}\nassert {ABOVE}\nassert {INSIDE}\n",
        "valid": VALID,
        "invalid": INVALID,
    }
    return build_function_task(FunctionRow(**row | fields), Environment())


def create_scripted_task(directory=None):
    """Return a task without a panel, whose reference is a shell script."""
    write = 'cp "$SOLUTION_DIR/fixed.py" solution.py' if directory else f"cat > solution.py <<'END'\n{REFERENCE}END"
    script = Script(text=f"#!/bin/bash\nset -e\n{write}\ncd /\nexit 0\n", folder=directory)
    return create_clamp_task(valid=(), invalid=()).replace(reference=Program(script=script))


def create_suite(*checks):
    tests = "".join(f"\n\ndef test_{number}():\n    assert {check}\n" for number, check in enumerate(checks))
    return Suite.from_files({"test_clamp.py": f"from solution import clamp\n{tests}"})


CORRECT_SUITE = create_suite(BELOW, ABOVE, INSIDE)


class RecordingSandbox:
    """A real sandbox that records its jobs."""

    def __init__(self, sandbox):
        self._sandbox, self.jobs = sandbox, []

    def run(self, job):
        self.jobs.append(job)
        return self._sandbox.run(job)

    def __getattr__(self, name):
        return getattr(self._sandbox, name)
