"""A JSON or JSON Lines file of tasks. Each object's keys say which format it is in."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error
from rsi.tasks.formats.function_records import FunctionRow, build_function_task, build_shared_environment
from rsi.tasks.formats.humaneval import HumanEvalRow
from rsi.tasks.formats.humanevalpack import LANGUAGES, HumanEvalPackRow
from rsi.tasks.formats.json_records import read_records
from rsi.tasks.formats.mbpp import MbppRow
from rsi.tasks.task import Task, TaskSet, UnsupportedTaskError
from rsi.tasks.task_ids import TaskIdRegistry


def read_task_file(path: Path) -> TaskSet:
    items, refused, ids = [], {}, TaskIdRegistry()
    for line, fields in read_records(path):
        try:
            row = _detect_row_type(fields).model_validate(fields)
            ids.add(row.task_id, f"line {line}")
            items.append(_convert_row(row))
        except UnsupportedTaskError as reason:
            refused[row.task_id] = str(reason)
        except ValueError as error:
            cause = format_validation_error(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{path}, line {line}: {cause}") from error
    environment = build_shared_environment(item for item in items if isinstance(item, FunctionRow))
    tasks = [item if isinstance(item, Task) else build_function_task(item, environment) for item in items]
    return TaskSet(tasks=tasks, refused=refused)


def _detect_row_type(fields: dict[str, Any]) -> type[FunctionRow | HumanEvalRow | MbppRow]:
    if "buggy_solution" in fields and str(fields.get("task_id")).partition("/")[0] in LANGUAGES:
        return HumanEvalPackRow
    if "canonical_solution" in fields:
        return HumanEvalRow
    return MbppRow if "test_list" in fields else FunctionRow


def _convert_row(row: FunctionRow | HumanEvalRow | MbppRow) -> FunctionRow | Task:
    """Convert `row`. A Python function stays a row until the packages that the whole file needs are known."""
    if isinstance(row, HumanEvalPackRow):
        return row.to_task()
    return row if isinstance(row, FunctionRow) else row.to_function_row()
