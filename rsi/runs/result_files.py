"""Reads two result files and pairs their trials by task for the gate."""

import csv
import io
import unicodedata
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from rsi.core.errors import InputError
from rsi.core.files import read_bounded_text
from rsi.runs.harness_results import (
    MAX_FILE_BYTES,
    HarnessResults,
    parse_harness_records,
    read_harbor_job,
    read_inspect_archive,
)
from rsi.scoring.outcome import MIN_PANEL_FRACTION
from rsi.search.gate import MAX_DROPPED_FRACTION
from rsi.search.protocols import Score
from rsi.tasks.formats.json_records import read_records

SEPARATORS = ",;\t|"
# Column names of other harnesses. An alias applies only if the file has no other name for that column.
COLUMN_ALIASES = {"task_id": ("instance_id", "task_name"), "success": ("passed", "resolved", "reward")}
COLUMN_ALIASES |= {"trial": ("repeat", "epoch", "trial_name")}
VERDICT_VALUES = {"pass": 1, "passed": 1, "fail": 0, "failed": 0}
MAX_HEADER_OFFSET_LINES = 20  # since a spreadsheet may have a title above it

LocatedRow = tuple[str, dict[str, Any]]  # with its location in the file
Rows = Iterator[LocatedRow]
_BOOLEAN_ADAPTER = TypeAdapter(bool)


class PairedResults(NamedTuple):
    pairs: list[tuple[Score, Score]]
    column: str
    excluded_count: int  # tasks whose Joint Success is undefined
    groups: list[Hashable]  # one key for each pair
    dropped: tuple[str, ...]  # tasks with an infrastructure fault in either file
    absent_count: int  # tasks that one report omits, and that count as failed there


@dataclass
class _ResultTable:
    path: Path
    trials: dict[str, list[LocatedRow]]  # by task
    faulty_tasks: set[str] = field(default_factory=set)
    measure: str = ""
    omits_failures: bool = False


def read_paired_results(
    baseline: Path, challenger: Path, objective: str = "auto", score_name: str | None = None
) -> PairedResults:
    """Pair the trials of two result files. `score_name` selects a reward or scorer where a harness reports several."""
    old, new = _read_table(baseline, score_name), _read_table(challenger, score_name)
    if old.measure and new.measure and old.measure != new.measure:
        raise InputError(f"{baseline} has the score {old.measure!r:.60}, but {challenger} has {new.measure!r:.60}")
    absent_count = _add_absent_tasks(new, old) + _add_absent_tasks(old, new)
    dropped = old.faulty_tasks | new.faulty_tasks
    if len(dropped) > MAX_DROPPED_FRACTION * len(old.trials):
        raise InputError(
            f"{len(dropped)} of {len(old.trials)} tasks (over {MAX_DROPPED_FRACTION:.0%}) had a provider or "
            f"environment error, so there is no verdict; run them again. The first is {min(dropped)!r:.80}"
        )
    rows = [row for table in (old, new) for trials in table.trials.values() for _, row in trials]
    column = _select_column(rows, objective)
    pairs, groups, excluded = [], [], set()
    for task in (task for task in old.trials if task not in dropped):
        if len(old.trials[task]) != len(new.trials[task]):
            raise InputError(
                f"task {task!r:.200} has {len(old.trials[task])} trials in {baseline} and {len(new.trials[task])} in "
                f"{challenger}; the test needs the same number in both"
            )
        group = _get_group(task, old, new)
        for first, second in zip(old.trials[task], new.trials[task], strict=True):
            if _lacks_panel(first[1], column) and _lacks_panel(second[1], column):
                excluded.add(task)
            else:
                pairs.append((_parse_score(baseline, *first, column), _parse_score(challenger, *second, column)))
                groups.append(group)
    return PairedResults(pairs, column, len(excluded), groups, tuple(sorted(dropped)), absent_count)


def _add_absent_tasks(table: _ResultTable, other: _ResultTable) -> int:
    """Add the tasks that only `other` has to `table` as failures, and return their count.

    Raises InputError unless the format of `table` omits failed tasks.
    """
    absent = [task for task in other.trials if task not in table.trials]
    shared_count = len(other.trials) - len(absent)
    if absent and not (table.omits_failures and shared_count):
        advice = (
            f"the files share {shared_count} tasks. Count the missing ones as failed, or delete them from both"
            if shared_count
            else f"no id is in both files; that one has ids such as {next(iter(table.trials))!r:.200}"
        )
        location = f"{other.path}: {other.trials[absent[0]][0][0]}"
        raise InputError(f"{location}: task {absent[0]!r:.200} has no result in {table.path}; {advice}")
    table.trials |= {task: [("absent", {"success": False})] for task in absent}
    return len(absent)


def _get_group(task: str, *tables: _ResultTable) -> Hashable:
    """Return the `group` that the rows of `task` name, or else a key that only its own trials have."""
    group, source = "", tables[0].path
    for table in tables:
        for location, row in table.trials[task]:
            name = _normalize_id(row.get("group"))
            if name and group and name != group:
                raise InputError(
                    f"{table.path}: {location}: task {task!r} has group {name!r:.60}, but {group!r:.60} in {source}"
                )
            if name:
                group, source = name, table.path
    return group or (task,)


def _normalize_id(value: Any) -> str:
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


def _select_column(rows: list[dict[str, Any]], objective: str) -> str:
    if objective != "auto":
        return objective
    if not all("reference_acceptance" in row and "success" not in row for row in rows):
        return "success"
    panel_count = sum(row.get("joint_success") is not None for row in rows)
    return "joint_success" if panel_count >= MIN_PANEL_FRACTION * len(rows) else "reference_acceptance"


def _lacks_panel(row: dict[str, Any], column: str) -> bool:
    return column == "joint_success" and column in row and row[column] is None


def _parse_score(path: Path, location: str, row: dict[str, Any], column: str) -> Score:
    if column not in row:
        raise _create_missing_column_error(path, location, row, column)
    caught = _parse_number(row.get("caught"))
    if caught not in (None, "") and not (isinstance(caught, int | float) and caught in range(1001)):
        raise InputError(f"{path}: {location}: caught is {row['caught']!r}, not a count from 0 to 1,000")
    has_acceptance = _parse_number(row.get("reference_accepted")) not in (None, "")
    return Score(
        _parse_boolean(path, location, row, column),
        caught=None if caught in (None, "") else int(caught),
        reference_accepted=_parse_boolean(path, location, row, "reference_accepted") if has_acceptance else None,
    )


def _parse_boolean(path: Path, location: str, row: dict[str, Any], column: str) -> bool:
    try:
        return _BOOLEAN_ADAPTER.validate_python(_parse_number(row[column]))
    except ValidationError as error:
        raise InputError(f"{path}: {location}: {column} is {row[column]!r:.60}; write true, false, 1 or 0") from error


def _create_missing_column_error(path: Path, location: str, row: dict[str, Any], column: str) -> InputError:
    return InputError(f"{path}: {location}: has no value called {column}, only {', '.join(row):.200}")


def _parse_number(value: Any) -> Any:
    """Return `value` as an int if it is a verdict or a spreadsheet integer (`1.0`, `1,0`), else unconverted."""
    if not isinstance(value, str):
        return value
    if (word := value.strip().lower()) in VERDICT_VALUES:
        return VERDICT_VALUES[word]
    integer_part, _, fraction = value.strip().replace(",", ".").partition(".")
    return (
        int(integer_part)
        if integer_part.isdecimal() and len(integer_part) < 9 and fraction in ("", "0", "00")
        else value.strip()
    )


def _read_table(path: Path, score_name: str | None) -> _ResultTable:
    if path.is_dir():
        return _convert_harness_results(path, read_harbor_job(path, score_name))
    if path.suffix.lower() == ".eval":
        return _convert_harness_results(path, read_inspect_archive(path, score_name))
    text = read_bounded_text(path, MAX_FILE_BYTES)
    if not text.lstrip().startswith(("{", "[")):
        return _collect_rows(path, _read_csv_rows(path, text))
    records = list(read_records(path, lowercase_keys=False))
    if results := parse_harness_records(path, [record for _, record in records], score_name):
        return _convert_harness_results(path, results)
    return _collect_rows(path, _parse_json_rows(path, records))


def _convert_harness_results(path: Path, results: HarnessResults) -> _ResultTable:
    if not results.trials:
        raise InputError(f"{path}: holds no results")
    table = _ResultTable(path, {}, measure=results.measure, omits_failures=results.omits_failures)
    for number, (name, success) in enumerate(results.trials, 1):
        table.trials.setdefault(task := _normalize_id(name), []).append((f"result {number}", {"success": success}))
        if success is None:
            table.faulty_tasks.add(task)
    return table


def _collect_rows(path: Path, rows: Rows) -> _ResultTable:
    """Group `rows` by task. Rows of one task need different `trial` values, which tells a repeat from a duplicate."""
    tasks: dict[str, dict[str, LocatedRow]] = {}
    for location, row in rows:
        task, trial = _normalize_id(row.get("task_id")), _normalize_id(row.get("trial"))
        if not task:
            raise _create_missing_column_error(path, location, row, "task_id")
        if trial in (trials := tasks.setdefault(task, {})):
            advice = "give its repeats different values in a trial column"
            raise InputError(f"{path}: {location}: task {task!r} is already at {trials[trial][0]}; {advice}")
        trials[trial] = location, row
    if not tasks:
        raise InputError(f"{path}: holds no results")
    return _ResultTable(path, {task: [trials[key] for key in sorted(trials)] for task, trials in tasks.items()})


def _normalize_header(header: str) -> str:
    return "_".join(header.lower().replace("-", " ").split())


def _build_row(path: Path, location: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [_normalize_header(name) for name, _ in pairs]
    for name in ("task_id", "success", "caught", "reference_accepted", "group", "trial"):
        if names.count(name) > 1:
            raise InputError(f"{path}: {location}: {name} is given twice")
    row = {name: value for name, (_, value) in zip(names, pairs, strict=True)}
    for name, aliases in COLUMN_ALIASES.items():
        if name not in row and len(matches := [alias for alias in names if alias in aliases]) == 1:
            row[name] = row[matches[0]]
    return row


def _read_csv_rows(path: Path, text: str) -> Rows:
    lines = io.StringIO(text).readlines()
    start, separator = _find_header(path, lines)
    csv.field_size_limit(MAX_FILE_BYTES)  # a harness may put a whole log or patch in one cell
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    try:
        header = next(reader)
        for cells in reader:
            location = f"line {start + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(f"{path}: {location}: has more cells than the header")
            if any(cell.strip() for cell in cells):
                yield location, _build_row(path, location, list(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise InputError(f"{path}: line {start + reader.line_num}: {error}") from error


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    for number, line in enumerate(lines[:MAX_HEADER_OFFSET_LINES]):
        for separator in SEPARATORS:
            names = [_normalize_header(cell.strip().strip('"')) for cell in line.split(separator)]
            if {"task_id", *COLUMN_ALIASES["task_id"]}.intersection(names) and len(names) > 1:
                return number, separator
    raise InputError(f"{path}: has no header with the columns task_id and success")


def _parse_json_rows(path: Path, records: list[tuple[int, dict[str, Any]]]) -> Rows:
    for line, record in records:
        row = _build_row(path, f"line {line}", list(record.items()))
        if isinstance(row.get("per_task"), dict):
            yield from _read_score_report_rows(row["per_task"])
        else:
            yield f"line {line}", row


def _read_score_report_rows(per_task: dict[str, Any]) -> Rows:
    """Yield the rows of the `per_task` object of `rsi score --json`."""
    for number, (task, scores) in enumerate(per_task.items(), 1):
        row = {**(scores if isinstance(scores, dict) else {}), "task_id": task}
        if isinstance(outcome := row.get("outcome"), dict):
            row["reference_accepted"] = outcome.get("reference") == "pass"
        yield f"per_task entry {number}", row
