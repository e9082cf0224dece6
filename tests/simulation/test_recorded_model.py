import json

import pytest

from rsi.core.errors import InputError
from rsi.models.terms import Terms
from rsi.simulation.recorded_model import RecordedModel, Recording, read_recordings, sample_for_author
from rsi.synthesis.engine import Engine
from strategy_schema.strategy import Strategy
from tests.support.recording import RECORD, TASK


def write_recordings(tmp_path, *records):
    path = tmp_path / "recorded.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("authors", range(1, 10))
def test_sample_for_author_partitions_the_same_sample_for_any_author_count(authors):
    recording = Recording(task_id="t", solutions=list(map(str, range(9999))), asserts=list(map(str, range(9999))))
    full_sample = sample_for_author(recording, "seed", 1, 1)
    samples = [sample_for_author(recording, "seed", author, authors) for author in range(1, authors + 1)]
    assert (len(full_sample.programs), len(full_sample.asserts)) == (9, 24)
    assert [program for sample in samples for program in sample.programs] == full_sample.programs
    assert [check for sample in samples for check in sample.asserts] == full_sample.asserts
    assert sample_for_author(recording, "other", 1, 1) != full_sample


def test_recorded_model_submits_the_asserts_that_pass_on_its_best_program(tmp_path, sandbox):
    engine = Engine(RecordedModel(write_recordings(tmp_path, RECORD), [TASK], 0), sandbox, Terms(pairs=1))
    text = engine.synthesize(Strategy(), TASK.view, 0).suite.files["test_solution.py"]
    assert sorted(line.strip() for line in text.splitlines() if "assert" in line) == sorted(RECORD["asserts"][:2])


def test_recorded_model_identity_depends_on_content_and_seed(tmp_path):
    cases = [(RECORD, 0), (RECORD, 0), (RECORD, 1), (RECORD | {"asserts": []}, 0)]
    assert (
        len({RecordedModel(write_recordings(tmp_path, record), [TASK], seed).identity for record, seed in cases}) == 3
    )


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([RECORD, RECORD], "line 2: demo/clamp is recorded twice"),
        ([RECORD | {"solutions": []}], "line 1: solutions"),
        ([], "holds no recording"),
    ],
)
def test_read_recordings_names_the_invalid_line(tmp_path, records, message):
    with pytest.raises(InputError, match=message):
        read_recordings(write_recordings(tmp_path, *records))


def test_recorded_model_rejects_a_task_without_a_recording(tmp_path):
    with pytest.raises(InputError, match="no recording for 1 of the tasks, such as other"):
        RecordedModel(write_recordings(tmp_path, RECORD), [TASK, TASK.replace(id="other")], 0)
