import json
import shutil
import threading
import time

import pytest

from rsi.core.errors import BudgetExceededError, InputError
from rsi.mining.panel import PanelSettings, build_panel, build_panels
from rsi.mining.panel.selection import (
    LabelledProgram,
    find_panel_shortfalls,
    select_invalid_programs,
    select_valid_programs,
)
from rsi.models.protocol import ModelResponse, TokenUsage
from rsi.sandbox.directories import snapshot_directory
from rsi.sandbox.protocol import Environment
from rsi.tasks.check import find_task_problem
from rsi.tasks.load import load_tasks
from rsi.tasks.task import PanelProgram
from rsi.tasks.view import Program
from tests.support.clamp_task import (
    INVALID,
    REFERENCE,
    SIGNATURE,
    VALID,
    RecordingSandbox,
    create_clamp_task,
    create_scripted_task,
)

TASK_WITHOUT_PANEL = create_clamp_task(valid=(), invalid=())
SMALL_SETTINGS = PanelSettings(candidates=15)


class ScriptedModel:
    """Returns `replies` in order, then raises BudgetExceededError."""

    kind, identity = "recorded", "author"

    def __init__(self, *replies):
        self.replies, self.prompts = list(replies), []

    def complete(self, request):
        if not self.replies:
            raise BudgetExceededError
        self.prompts.append(request.messages[0]["content"])
        return ModelResponse(message={}, text=self.replies.pop(0), usage=TokenUsage())


def format_code_reply(code):
    return f"Here it is.\n```python\n{code}```\n"


def create_labelled_program(features, valid=True, failed=(), origin="model:a"):
    return LabelledProgram(
        PanelProgram(name="", program=Program(), origin=origin), features and frozenset(features), valid, failed
    )


def test_build_panels_completes_a_panel_without_a_model(sandbox, tmp_path):
    report = build_panels([TASK_WITHOUT_PANEL], tmp_path, sandbox)
    assert (report.complete, report.partial) == (1, 0)
    [task] = load_tasks(tmp_path).tasks
    assert (len(task.valid), len(task.invalid)) == (5, 6)  # each side ends with its control
    assert find_task_problem(sandbox, task) is None
    manifest = task.provenance["panel"]
    members = (*task.valid[:-1], *task.invalid[:-1], task.valid[-1], task.invalid[-1])
    programs = [task.reference, *(candidate.program for candidate in members)]
    assert [member["program_digest"] for member in manifest["members"]] == [program.digest for program in programs]
    assert {member["origin"].partition(":")[0] for member in manifest["members"]} == {
        "reference",
        "rewrite",
        "mutation",
        "control",
    }
    assert len(manifest["members"]) + len(manifest["others"]) <= 33
    assert manifest["valid_mean_distance"] > 0.5


def test_build_panel_takes_labels_only_from_the_verifier(sandbox):
    swapped = create_clamp_task(valid=INVALID[:1], invalid=VALID[:1])
    model = ScriptedModel(
        format_code_reply(VALID[1]), format_code_reply(INVALID[1]), "I cannot.", format_code_reply(REFERENCE)
    )
    task, manifest = build_panel(swapped, sandbox, SMALL_SETTINGS, {"weak": model})
    for side, sources in ((task.valid, VALID), (task.invalid, INVALID)):
        origins = {candidate.program.changes["solution.py"]: candidate.origin for candidate in side}
        assert [origins[source] for source in sources] == ["given", "model:weak"]
    assert len(manifest.members) + len(manifest.others) <= 18
    assert len(set(model.prompts)) == 4
    assert not any("x < low" in prompt or "assert" in prompt for prompt in model.prompts)


def test_build_panel_requests_one_method_of_a_long_file(sandbox):
    filler = "".join(f"CONSTANT_{number} = {number}\n" for number in range(300))
    source = f"{filler}class A:\n    def twice(self, x):\n        BODY\n{filler}"
    initial, reference = source.replace("BODY", "pass"), source.replace("BODY", "return 2 * x")
    task = create_clamp_task(
        initial=initial, reference=reference, verifier="assert A().twice(3) == 6", valid=(), invalid=()
    )
    model = ScriptedModel(format_code_reply("def twice(self, x):\n    return x + x\n"))
    task, _ = build_panel(task, sandbox, PanelSettings(candidates=2, samples=1), {"a": model})
    assert task.valid[0].program.changes["solution.py"] == source.replace("BODY", "return x + x")
    assert "lines 302 to 303 of solution.py" in model.prompts[0]


def test_build_panels_reports_a_short_panel_as_partial_without_padding(sandbox, tmp_path):
    reference = "def clamp(x, low, high):\n    return x\n"
    copies = (reference.replace("x", "y"), reference + "# again\n")
    task = create_clamp_task(reference=reference, verifier="assert clamp(1, 0, 3) == 1", valid=copies, invalid=())
    report = build_panels([task], tmp_path, sandbox)
    assert (report.complete, report.partial, report.shortfalls["too few valid programs"]) == (0, 1, 1)
    assert [candidate.origin for candidate in load_tasks(tmp_path).tasks[0].valid] == ["rewrite", "control"]


def test_build_panels_reports_similar_programs_as_partial_in_every_manifest(sandbox, tmp_path):
    body = "".join(f"    unused = {number} * 7 + {number}\n" for number in range(20))
    long = REFERENCE.replace(SIGNATURE, SIGNATURE + body)
    valid = [f"{long}    assert {number}\n" for number in range(4)]
    invalid = [f"{SIGNATURE}    return {number}\n" for number in range(5)]
    task = create_clamp_task(reference=long, valid=valid, invalid=invalid)
    report = build_panels([task], tmp_path, sandbox, PanelSettings(candidates=9))
    assert report.shortfalls == {"the valid programs are too alike": 1}
    assert json.loads((tmp_path / "demo__clamp/panel/manifest.json").read_text())["status"] == "partial"


def test_build_panels_supports_a_script_reference(sandbox, tmp_path):
    (solution := tmp_path / "solution").mkdir()
    (solution / "fixed.py").write_text(REFERENCE)
    (solution / "solve.sh").write_text(create_scripted_task(snapshot_directory(solution)).reference.script.text)
    task, out = create_scripted_task(snapshot_directory(solution)), tmp_path / "out"
    settings, models = PanelSettings(candidates=6, samples=1), {"a": ScriptedModel(format_code_reply(VALID[0]))}
    build_panels([task], out, sandbox, settings, models)
    [written] = load_tasks(out).tasks
    assert {candidate.origin for candidate in written.valid} == {"model:a", "rewrite", "control"}
    assert written.invalid
    assert find_task_problem(sandbox, written) is None
    assert build_panels([task], out, sandbox, settings, models).reused == 1


def test_build_panels_reuses_panels_and_replies_after_an_interruption(sandbox, tmp_path):
    tasks = [TASK_WITHOUT_PANEL, create_clamp_task("demo/other", instruction="Write clamp.")]
    settings, recording_sandbox = PanelSettings(candidates=9, samples=2), RecordingSandbox(sandbox)
    recording_sandbox.workers = 1
    with pytest.raises(BudgetExceededError):
        build_panels(tasks, tmp_path, recording_sandbox, settings, [ScriptedModel(*[format_code_reply(VALID[0])] * 3)])
    assert [task.id for task in load_tasks(tmp_path).tasks] == [TASK_WITHOUT_PANEL.id]
    report = build_panels(tasks, tmp_path, recording_sandbox, settings, [ScriptedModel(format_code_reply(VALID[1]))])
    assert (report.complete + report.partial, report.reused) == (2, 1)
    shutil.rmtree(tmp_path / "demo__other" / "panel")
    assert build_panels(tasks, tmp_path, recording_sandbox, settings, [ScriptedModel()]).reused == 1
    assert all(task.invalid for task in load_tasks(tmp_path).tasks)


def test_build_panels_caches_a_reply_in_flight_when_the_budget_is_exceeded(sandbox, tmp_path, monkeypatch):
    first, refused = threading.Lock(), threading.Event()

    class SlowModel(ScriptedModel):
        def complete(self, request):
            if not first.acquire(blocking=False):
                refused.set()
                raise BudgetExceededError
            refused.wait(60)
            time.sleep(0.2)
            return super().complete(request)

    monkeypatch.setattr(sandbox, "workers", 2)
    with pytest.raises(BudgetExceededError):
        build_panels(
            [TASK_WITHOUT_PANEL, TASK_WITHOUT_PANEL.replace(id="demo/other")],
            tmp_path,
            sandbox,
            SMALL_SETTINGS,
            [SlowModel("I cannot.")],
        )
    assert [reply.read_text() for reply in (tmp_path / ".replies").iterdir()] == ["I cannot."]


def test_build_panels_requests_an_incomplete_sample_again_on_a_rerun(sandbox, tmp_path):
    def build(*replies):
        return build_panels(
            [TASK_WITHOUT_PANEL],
            tmp_path,
            sandbox,
            PanelSettings(candidates=4, samples=2),
            {"a": ScriptedModel(*replies)},
        )

    build(format_code_reply(VALID[0]), "")
    assert load_tasks(tmp_path).tasks[0].provenance["panel"]["missing_sample_count"] == 1
    assert build(format_code_reply(VALID[1])).reused == 0
    assert [program.origin for program in load_tasks(tmp_path).tasks[0].valid].count("model:a") == 2
    assert build().reused == 1


def test_build_panels_skips_a_task_that_its_verifier_contradicts(sandbox, tmp_path):
    tasks = [create_clamp_task("a", reference=INVALID[0]), create_clamp_task("b", initial=VALID[0])]
    assert build_panels(tasks, tmp_path, sandbox).skipped == {
        "a": "the reference fails the verifier: AssertionError",
        "b": "the initial program already passes the verifier",
    }


def test_build_panels_does_not_replace_a_user_directory(sandbox, tmp_path):
    (tmp_path / "demo__clamp").mkdir()
    (tmp_path / "demo__clamp" / "task.toml").touch()
    with pytest.raises(InputError, match="was not written by `rsi panel`"):
        build_panels([TASK_WITHOUT_PANEL], tmp_path, sandbox)


def test_select_invalid_programs_compares_only_programs_that_fail_the_same_checks():
    first, duplicate, unparsed = (create_labelled_program(features, False, ("one",)) for features in ("ab", "ab", None))
    far, other_check = create_labelled_program("xy", False, ("one",)), create_labelled_program("ab", False, ("two",))
    no_label = create_labelled_program("pq", None)
    assert select_invalid_programs([first, duplicate, unparsed, no_label, far, other_check]) == [
        first,
        far,
        other_check,
    ]


def test_find_panel_shortfalls_requires_a_mean_distance_above_one_half():
    reference, *valid = (create_labelled_program("xy" + unique_feature) for unique_feature in "abcde")
    assert "the valid programs are too alike" in find_panel_shortfalls(reference, valid, [])
    far = create_labelled_program("pq", origin="rewrite")
    assert far in (chosen := select_valid_programs(reference, [*valid, far]))
    assert find_panel_shortfalls(reference, chosen, []) == ("too few invalid programs",)


def test_select_valid_programs_excludes_surviving_mutants():
    assert (
        select_valid_programs(create_labelled_program("ab"), [create_labelled_program("xy", origin="mutation:number")])
        == []
    )


def test_select_invalid_programs_counts_one_mutation_of_two_rewrites_once():
    first = create_labelled_program("ab", False, origin="mutation:number at a.py:1")
    assert select_invalid_programs(
        [first, create_labelled_program("xy", False, origin="mutation:number at a.py:2")]
    ) == [first]


def test_build_panels_reads_an_initial_program_from_the_assets(sandbox, tmp_path):
    (assets := tmp_path / "assets").mkdir()
    (assets / "solution.py").write_text(REFERENCE.replace("x > high", "x > low"))
    view = TASK_WITHOUT_PANEL.view.model_copy(
        update={"files": {}, "environment": Environment(assets=snapshot_directory(assets))}
    )
    build_panels([TASK_WITHOUT_PANEL.replace(view=view)], tmp_path / "out", sandbox, PanelSettings(candidates=6))
    [task] = load_tasks(tmp_path / "out").tasks
    assert task.valid and task.invalid
    assert find_task_problem(sandbox, task) is None
