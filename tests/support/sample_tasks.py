"""Small tasks in each of the shapes that the formats must carry."""

import json

from rsi.sandbox.protocol import Environment, PytestCommand
from rsi.tasks.formats.function_records import FunctionRow, build_function_task
from rsi.tasks.task import PanelProgram, SourceSpan, Task, Verifier
from rsi.tasks.view import Program, TaskView

CLAMP = {
    "task_id": "demo/clamp",
    "instruction": "Limit x to the range from lo to hi.",
    "entry_point": "clamp",
    "initial": "def clamp(x, lo, hi):\n    raise NotImplementedError\n",
    "reference": "def clamp(x, lo, hi):\n    return max(lo, min(x, hi))\n",
    "verifier": "assert clamp(5, 0, 3) == 3\nassert clamp(-1, 0, 3) == 0\nassert clamp(2, 0, 3) == 2\n",
    "valid": [
        "def clamp(x, lo, hi):\n    return sorted([lo, x, hi])[1]\n",
        "def clamp(x, lo, hi):\n    return lo if x < lo else hi if x > hi else x\n",
    ],
    "invalid": ["def clamp(x, lo, hi):\n    return min(x, hi)\n", "def clamp(x, lo, hi):\n    return max(x, lo)\n"],
}


def create_clamp_task(**fields):
    return build_function_task(FunctionRow(**CLAMP | fields), Environment())


def write_records(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def create_package_task():
    """Return a task like a mined one: a package under src/ and a pytest verifier."""

    def create_program(body):
        return Program(changes={"src/shapes/area.py": f"import math\n\n\ndef square(side):\n    {body}\n"})

    tests = "from shapes.area import square\n\ndef test_two():\n    assert square(2) == 4\n\n"
    tests += "def test_three():\n    assert square(3) == 9\n"
    return Task(
        id="shapes/area.square",
        source="shapes",
        view=TaskView(
            instruction="\nImplement `square`, which costs $5 and ${HOME}.\r\n",
            environment=Environment(workdir="/work/shapes", variables={"PYTHONPATH": "src", "PRICE": "${HOME}"}),
            files={
                "src/shapes/__init__.py": "",
                "notes with spaces.txt": "\ufeffcafé\r\n",
                **create_program("raise NotImplementedError").changes,
            },
            focus=("src/shapes/area.py",),
            entry_point="square",
            timeout=20,
        ),
        verifier=Verifier(
            command=PytestCommand(arguments=("-q", "/tests/test_area.py")), tests={"test_area.py": tests}
        ),
        reference=create_program("return side * side"),
        valid=(PanelProgram(name="power", program=create_program("return side**2"), origin="rewrite"),),
        invalid=(PanelProgram(name="../sum", program=create_program("return side + side"), origin="mutant"),),
        group="shapes.area.square",
        module="shapes.area",
        checks=2,
        entries=(SourceSpan(path="src/shapes/area.py", start=4, end=5),),
        provenance={"version": None, "mutation_score": 0.8},
    )
