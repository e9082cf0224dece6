"""Digests that users have stored. The literals come from release 0.1.0 and must never change."""

from pathlib import Path

import pytest
from pydantic import create_model

from data_splits.split import SplitSettings
from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.models.terms import Terms
from rsi.sandbox.protocol import (
    DirectorySnapshot,
    Environment,
    ImageBuild,
    PytestCommand,
    Script,
    Service,
    ShellCommand,
)
from rsi.synthesis.prompts import read_template_texts
from rsi.synthesis.tools import ReadFile, Toolbox
from rsi.tasks.task import PanelProgram, Task, Verifier
from rsi.tasks.view import Program, TaskView
from strategy_schema.lesson import Lesson
from strategy_schema.strategy import Strategy

FOLDER = DirectorySnapshot(path=Path("/tasks/double"), content="0" * 64)
FUNCTION_TASK = Task(
    id="double",
    source="own",
    view=TaskView(instruction="Return twice x.", files={"solution.py": "def double(x): ...\n"}),
    verifier=Verifier(command=PytestCommand(arguments=("tests",)), tests={"test_double.py": "assert True\n"}),
    reference=Program(changes={"solution.py": "def double(x): return 2 * x\n"}),
    invalid=(PanelProgram(name="square", program=Program(changes={"solution.py": "def double(x): return x * x\n"})),),
)
IMAGE_TASK = FUNCTION_TASK.replace(
    view=TaskView(
        instruction="Return twice x.",
        environment=Environment(image=ImageBuild(context=FOLDER), services=(Service(name="db", image="postgres:17"),)),
    ),
    verifier=Verifier(command=ShellCommand(command="bash test.sh"), tests=FOLDER, rule="reward"),
    reference=Program(script=Script(text="echo done")),
)
RECORDS = {
    "default_strategy": Strategy(),
    "strategy_with_lesson": Strategy(lessons=(Lesson(when="a list is empty", do="test it", verify="it is tested"),)),
    "function_task": FUNCTION_TASK,
    "image_task": IMAGE_TASK,
    "terms": Terms(pairs=3, allowance=400_000),
    "split_settings": SplitSettings(proposal=10, development=20, validation=30),
}
RELEASED_DIGESTS = {
    "default_strategy": "60fa516e6b5ba7c0c09c284f0e61f2c55f9dd71e2d959cd8ac5ca2960744ef25",
    "strategy_with_lesson": "86c6783fe2b184ee1bcd6954bd8ef98f91914c5b331b9acf0e8468bc28c93d63",
    "function_task": "d559f4f3b57db3f1ab953956f5ecea2456171642763039e047539fc08eb01a8a",
    "image_task": "7960128f529084ac6859acfac5358a60d82031ec9fe39f2a1ed792770d1c6a0c",
    "terms": "971c85566c3e84845421d6e01dcff3243e4f51184abccf2caefd9e3bb4b7c51f",
    "split_settings": "c2e2b39e5f5bbeb0d86c734cc17e3fd404bedb5d5554a2c4f19ca07e61cbd125",
}


@pytest.mark.parametrize("name", RECORDS)
def test_digest_equals_the_released_value(name):
    assert RECORDS[name].digest == RELEASED_DIGESTS[name]


@pytest.mark.parametrize("record", [Strategy(), Environment(), Program(), Terms(), SplitSettings()])
def test_digest_covers_an_added_field_only_when_it_differs_from_its_default(record):
    extended = create_model("Renamed", __base__=type(record), added=(int, 7))
    assert extended().digest == extended(added=7).digest == record.digest
    assert extended(added=8).digest != record.digest


def test_digest_omits_an_added_field_in_nested_records():
    def compute_nested_digest(item_type, **fields):
        outer = create_model("Outer", __base__=FrozenModel, items=(dict[str, tuple[item_type, ...]], ...))
        return compute_digest([outer(items={"key": (item_type(size=1, **fields),)})])

    original = create_model("Item", __base__=FrozenModel, size=(int, ...))
    extended = create_model("Item", __base__=original, timeout=(float, 60))
    assert (
        compute_nested_digest(original) == compute_nested_digest(extended) != compute_nested_digest(extended, timeout=1)
    )


def test_read_template_texts_depends_only_on_literal_output(tmp_path):
    def read_texts(name, source):
        (directory := tmp_path / name).mkdir()
        (directory / f"{name}.jinja").write_text(source)
        return read_template_texts(directory)

    original = read_texts("original", "{% if a.b %}Test {{ a.c or 'it' }}.{% endif %}")
    assert read_texts("renamed", "{# comment #}{% if x.y %}Test {{ x.z or 'it' }}.{% endif %}") == original
    assert read_texts("reworded", "{% if a.b %}Check {{ a.c or 'it' }}.{% endif %}") != original
    assert read_texts("constant", "{% if a.b %}Test {{ a.c or 'that' }}.{% endif %}") != original


def test_toolbox_ignores_class_names_and_docstrings():
    renamed = create_model("Renamed", __base__=ReadFile, __doc__="Another docstring.")
    assert Toolbox(renamed).tools == Toolbox(ReadFile).tools
