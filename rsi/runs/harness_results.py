"""Readers of the result files that Harbor, SWE-bench, SWT-bench, Inspect, EvalPlus and promptfoo write."""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rsi.core.errors import InputError
from rsi.core.files import read_bounded_text

MAX_FILE_BYTES = 200_000_000
# Harbor exceptions that the agent causes. Any other is a fault of the provider, the environment or the harness.
AGENT_EXCEPTIONS = {"AgentTimeoutError", "NonZeroAgentExitCodeError", "AgentSafetyRefusalError"}
AGENT_EXCEPTIONS |= {"ContextWindowExceededError", "OutputTokenExceededError", "VerifierTimeoutError"}
INSPECT_VALUES = {"c": 1, "yes": 1, "true": 1, "p": 0, "i": 0, "n": 0, "no": 0, "false": 0}
PROMPTFOO_ERROR = 2  # the `failureReason` of a provider's error; 1 is a failed assertion

type Record = dict[str, Any]
type Trial = tuple[str, bool | None]  # a task and its success; None after an infrastructure fault


@dataclass(frozen=True)
class HarnessResults:
    trials: list[Trial]
    measure: str = ""  # the reward, scorer or test set that defines success, where a format has several
    omits_failures: bool = False  # whether a task that is absent has failed


def read_harbor_job(directory: Path, score_name: str | None) -> HarnessResults:
    with _report_malformed(directory, "Harbor job"):
        paths = sorted(directory.glob("*/result.json"))
        results = [json.loads(read_bounded_text(path, MAX_FILE_BYTES)) for path in paths]
        if not results or not all("task_name" in result for result in results):
            raise InputError(f"{directory}: is not a Harbor job directory, which has one TRIAL/result.json per trial")
        rewards = [(result.get("verifier_result") or {}).get("rewards") or {} for result in results]
        name = _select_measure(directory, rewards, score_name, default="reward")
        trials: list[Trial] = []
        for path, result, reward in zip(paths, results, rewards, strict=True):
            exception = (result.get("exception_info") or {}).get("exception_type")
            has_verdict = exception in AGENT_EXCEPTIONS if exception else name in reward
            trials.append((result["task_name"], _is_full_score(path, reward.get(name, 0)) if has_verdict else None))
        return HarnessResults(trials, name)


def read_inspect_archive(path: Path, score_name: str | None) -> HarnessResults:
    with _report_malformed(path, "Inspect log"), zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())  # a retried sample is stored again under its name, and the last one counts

        def read_member(name: str) -> Record:
            if archive.getinfo(name).file_size > MAX_FILE_BYTES:
                raise InputError(f"{path}: {name} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
            return dict(json.loads(archive.read(name)))

        header = read_member("header.json") if "header.json" in names else {"status": "started"}
        samples = (
            read_member(name) for name in sorted(names) if name.startswith("samples/") and name.endswith(".json")
        )
        return _parse_inspect_log(path, header, samples, score_name)


def parse_harness_records(path: Path, records: list[Record], score_name: str | None) -> HarnessResults | None:
    """Return the results in the JSON `records` of `path`, or None if they are in no harness's format."""
    first = records[0] if records else {}
    with _report_malformed(path, "result file"):
        if "testIdx" in first:
            return _parse_promptfoo_rows(path, records)
        if len(records) > 1:
            return None
        if "resolved_ids" in first:
            return _parse_swe_report(first)
        if "eval" in first and "status" in first:
            return _parse_inspect_log(path, first, first.get("samples") or [], score_name)
        if "eval" in first:
            return _parse_evalplus_results(path, first["eval"], score_name)
        if isinstance(first.get("results"), dict) and "results" in first["results"]:
            return _parse_promptfoo_rows(path, first["results"]["results"])
    return None


def _parse_swe_report(report: Record) -> HarnessResults:
    """Parse a SWE-bench or SWT-bench report. Only SWE-bench's lists the tasks without a prediction."""
    tasks = sorted({task for key, ids in report.items() if key.endswith("_ids") for task in ids})
    resolved, faults = set(report["resolved_ids"]), set(report.get("infra_failure_ids", ()))
    trials = [(task, None if task in faults else task in resolved) for task in tasks]
    return HarnessResults(trials, omits_failures="incomplete_ids" not in report)


def _parse_inspect_log(path: Path, header: Record, samples: Iterable[Record], score_name: str | None) -> HarnessResults:
    if header["status"] != "success":
        raise InputError(f"{path}: the log has status {header['status']!r:.40}; finish it with `inspect eval-retry`")
    scored = [(str(sample["id"]), sample.get("error"), _flatten_scores(sample)) for sample in samples]
    name = _select_measure(path, [scores for _, _, scores in scored], score_name)
    trials: list[Trial] = []
    for task, error, scores in scored:
        value = INSPECT_VALUES.get(str(scores.get(name)).lower(), scores.get(name))
        is_unscored = value is None or value != value  # NaN
        trials.append((task, None if error or is_unscored else _is_full_score(path, value)))
    return HarnessResults(trials, name)


def _flatten_scores(sample: Record) -> Record:
    """Return the values of an Inspect sample by scorer, and those of a scorer with several as SCORER.KEY."""
    values: Record = {}
    for name, score in (sample.get("scores") or {}).items():
        value = score["value"]
        values |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    return values


def _parse_evalplus_results(path: Path, tasks: Mapping[str, list[Record]], score_name: str | None) -> HarnessResults:
    samples: list[tuple[str, dict[str, bool]]] = []
    for task, results in tasks.items():
        for result in results:
            base, plus = result["base_status"] == "pass", result.get("plus_status")
            samples.append((task, {"base": base} | ({"plus": base and plus == "pass"} if plus else {})))
    name = _select_measure(path, [scores for _, scores in samples], score_name, default="plus")
    return HarnessResults([(task, scores.get(name)) for task, scores in samples], name)


def _parse_promptfoo_rows(path: Path, rows: list[Record]) -> HarnessResults:
    if (column_count := len({row["promptIdx"] for row in rows})) > 1:
        raise InputError(f"{path}: has {column_count} prompts or providers; evaluate each into a file of its own")
    trials: list[Trial] = []
    for row in rows:
        # A test is identified by its content, because each repeat has its own `testIdx`.
        test = row.get("testCase") or row
        task = json.dumps([test.get(key) for key in ("description", "vars", "assert")], sort_keys=True)
        trials.append((task, None if row.get("failureReason") == PROMPTFOO_ERROR else row["success"] is True))
    return HarnessResults(trials)


def _select_measure(path: Path, scores: Iterable[Mapping[str, Any]], requested: str | None, default: str = "") -> str:
    """Return the `requested` key of `scores`, or else `default` or their only key."""
    names = sorted({name for score in scores for name in score})
    if not names:
        raise InputError(f"{path}: holds no scored results")
    selected = requested or (names[0] if len(names) == 1 else default)
    if selected not in names:
        raise InputError(f"{path}: has the scores {', '.join(names):.200}; select one with score=NAME")
    return selected


def _is_full_score(path: Path, value: Any) -> bool:
    if not 0 <= float(value) <= 1:
        raise InputError(f"{path}: has the score {value!r:.40}; the gate needs scores from 0 to 1, where 1 is success")
    return float(value) == 1


@contextmanager
def _report_malformed(path: Path, description: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path}: is not a valid {description}: it lacks {error}") from error
    except (AttributeError, TypeError, ValueError, RecursionError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: is not a valid {description}: {error}") from error
