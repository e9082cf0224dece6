import json

import pytest

from rsi.core.errors import BudgetExceededError, EnvironmentSetupError, InfrastructureError
from rsi.models.terms import Terms
from rsi.sandbox.directories import snapshot_directory, write_files
from rsi.sandbox.protocol import Environment
from rsi.simulation.request_parser import parse_request
from rsi.synthesis.engine import Engine
from rsi.tasks.view import TaskView
from strategy_schema.lesson import Lesson
from strategy_schema.strategy import Strategy
from tests.support.scripted_model import (
    ABOVE,
    BELOW,
    CLAMP,
    CORRECT,
    INSIDE,
    NO_LOWER_BOUND,
    SUBMIT,
    ScriptedModel,
    create_pytest_file,
    create_review_step,
    create_submit_step,
    create_write_call,
)

BRANCHES_ONLY = Strategy(cross_execution=False, semantic_review=False, corrective_feedback=False, differential_steps=0)
STRICT = "type(clamp(5, 1, 3)) is int"
TOO_STRICT = {"kind": "unsupported_assertion", "quote": STRICT, "reason": "No type is stated.", "allowed": "3.0"}


def get_suite_text(synthesis):
    return "\n".join(synthesis.suite.files.values())


def get_tool_results(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


def block_strict_check(parsed):
    return create_review_step(TOO_STRICT) if STRICT in "".join(parsed.suite.values()) else create_review_step()


def test_synthesize_merges_three_suites_with_a_common_witness(synthesize, run_suite):
    synthesis = synthesize(ScriptedModel())
    assert synthesis.status == "validated"
    assert all(check in get_suite_text(synthesis) for check in (ABOVE, BELOW, INSIDE))
    assert "def clamp" not in get_suite_text(synthesis)
    assert run_suite(synthesis.suite, CORRECT[0]) == "pass"
    assert run_suite(synthesis.suite, NO_LOWER_BOUND) == "fail"
    stages = [use.stage for use in synthesis.stages]
    assert stages == ["branch0", "branch1", "branch2", "cross", *["review"] * 3, "differential", "validate"]


def test_synthesize_excludes_a_suite_that_no_peer_passes_and_sends_feedback(synthesize):
    wrong = "clamp(0, 2, 4) == 0"
    model = ScriptedModel(branch2=[create_submit_step(NO_LOWER_BOUND, low=wrong)])
    synthesis = synthesize(model)
    assert synthesis.status == "validated"
    assert wrong not in get_suite_text(synthesis)
    feedback_request = next(
        request for request in model.get_stage_requests("feedback") if parse_request(request).author == 3
    )
    assert {kind for kind, _ in parse_request(feedback_request).evidence} == {"peer_repair", "peer_suite"}


def test_synthesize_shows_a_peer_repair_only_in_the_differential_challenge(synthesize):
    model = ScriptedModel(branch0=[create_submit_step(NO_LOWER_BOUND, above=ABOVE)])
    synthesize(model)
    recipients = {
        (parse_request(r).stage, parse_request(r).author) for r in model.requests if "sorted(" in str(r.messages)
    }
    assert model.get_stage_requests("feedback")
    assert recipients == {("differential", 1)}


def test_synthesize_revises_a_blocked_suite_and_reviews_it_again(synthesize):
    model = ScriptedModel(
        branch0=[create_submit_step(CORRECT[0], strict=STRICT)],
        review=block_strict_check,
        feedback=[create_submit_step(CORRECT[0], above=ABOVE)],
    )
    synthesis = synthesize(model)
    assert ABOVE in get_suite_text(synthesis)
    assert STRICT not in get_suite_text(synthesis)
    assert [use.round for use in synthesis.stages if use.stage == "review"] == [1, 1, 1, 2]


@pytest.mark.parametrize(
    "finding",
    [
        TOO_STRICT | {"quote": "assert nothing"},
        TOO_STRICT | {"allowed": ""},
        TOO_STRICT | {"kind": "missing_behaviour"},
        TOO_STRICT | {"kind": "suggestion"},
    ],
)
def test_synthesize_ignores_a_finding_without_evidence(synthesize, finding):
    model = ScriptedModel(
        branch0=[create_submit_step(CORRECT[0], strict=STRICT)], review=lambda _: create_review_step(finding)
    )
    assert STRICT in get_suite_text(synthesize(model, pairs=1))
    assert not model.get_stage_requests("feedback")


@pytest.mark.parametrize(
    ("check", "is_kept"), [("clamp(9, 7, 7) == 7", True), (STRICT, False), ("clamp(1, 1, 1) == 8", False)]
)
def test_synthesize_keeps_only_a_valid_test_from_the_differential_challenge(synthesize, check, is_kept):
    added = [create_write_call("agent-tests/test_more.py", create_pytest_file(more=check))]
    synthesis = synthesize(ScriptedModel(differential=[added], review=block_strict_check), pairs=2)
    assert (check in get_suite_text(synthesis)) == is_kept
    assert ABOVE in get_suite_text(synthesis)


def test_synthesize_exports_the_last_ready_suite_at_the_step_limit(synthesize):
    break_suite = [create_write_call("agent-tests/test_clamp.py", "syntax error")]
    model = ScriptedModel(branch0=[[*create_submit_step(CORRECT[0], above=ABOVE)[:2], ("run_tests", {})], break_suite])
    synthesis = synthesize(model, BRANCHES_ONLY.model_copy(update={"branch_steps": 2}), pairs=1)
    assert ABOVE in get_suite_text(synthesis)
    assert "last step" in model.requests[-1].messages[-1]["content"]
    assert "out of steps" in synthesis.notes[0]


def test_synthesize_exports_a_provisional_suite_when_the_allowance_is_exhausted(synthesize):
    def never_submit(parsed):
        return [
            *create_submit_step(CORRECT[0], above=ABOVE)[:2],
            ("read_file", {"path": "solution.py", "start": parsed.step + 1}),
        ]

    model = ScriptedModel(branch0=never_submit)
    synthesis = synthesize(model, Strategy(branch_steps=40), pairs=1, allowance=60_000)
    assert "out of allowance" in synthesis.notes[0]
    assert synthesis.status == "provisional"


def test_synthesize_reports_a_missing_tool_call_and_returns_no_suite(synthesize):
    model = ScriptedModel(branch0=lambda _: f"```python\n{create_pytest_file(above=ABOVE)}```")
    synthesis = synthesize(model, BRANCHES_ONLY, pairs=1)
    assert "called no tool" in model.requests[1].messages[-1]["content"]
    assert (synthesis.status, synthesis.suite.files, len(model.requests)) == ("no_suite", {}, 3)


def test_synthesize_returns_errors_for_invalid_tool_calls_and_counts_their_usage(synthesize):
    invalid_calls = [
        ("write_file", '{"path": "t.py"'),
        ("write_file", '{"path": "t.py", "content": "\\ud800"}'),
        ("browse", {}),
        ("read_file", {"path": "missing.py"}),
        ("edit_file", {"path": "solution.py", "old": "l", "new": "m"}),
        ("run", {"command": "echo \0"}),
        *(
            create_write_call(path, "")
            for path in ("../out.py", "/out.py", "", "agent-tests", "solution.py/x", "n" * 300)
        ),
    ]
    model = ScriptedModel(branch0=[invalid_calls, create_submit_step(CORRECT[0], above=ABOVE)])
    synthesis = synthesize(model, BRANCHES_ONLY, pairs=1)
    assert [result[:6] for result in get_tool_results(model.requests[1])] == ["Error:"] * len(invalid_calls)
    assert synthesis.stages[0].usage.calls == 2
    assert ABOVE in get_suite_text(synthesis)


def test_synthesize_rejects_a_suite_that_passes_on_the_initial_program(synthesize):
    model = ScriptedModel(branch0=[create_submit_step(CORRECT[0], nothing="True")])
    assert synthesize(model, BRANCHES_ONLY, pairs=1).status == "no_suite"
    assert "must fail on the initial program" in get_tool_results(model.requests[1])[-1]


@pytest.mark.parametrize("finish", ["refusal", "overflow"])
def test_synthesize_ends_only_the_current_stage_on_refusal_or_overflow(synthesize, finish):
    synthesis = synthesize(ScriptedModel(branch0=[{"finish": finish}], feedback=[{"finish": finish}]))
    assert synthesis.status == "validated"
    assert finish in synthesis.notes[0]


@pytest.mark.parametrize("error_type", [InfrastructureError, BudgetExceededError, EnvironmentSetupError])
def test_synthesize_propagates_infrastructure_budget_and_setup_errors(synthesize, error_type):
    with pytest.raises(error_type):
        synthesize(ScriptedModel(review=[error_type("down")]), pairs=1)


def test_synthesize_cycles_roles_and_sends_lessons_only_to_their_stage(synthesize):
    lesson = Lesson(when="always", do="check {{ bounds }}", verify="run it", scope="branch0")
    model = ScriptedModel()
    synthesize(model, BRANCHES_ONLY.model_copy(update={"lessons": (lesson,)}), pairs=4)
    requests = [parse_request(request) for request in model.requests]
    assert [parsed.role for parsed in requests] == [
        BRANCHES_ONLY.role0,
        BRANCHES_ONLY.role1,
        BRANCHES_ONLY.role2,
        BRANCHES_ONLY.role0,
    ]
    assert [lesson.do in "".join(parsed.lessons) for parsed in requests] == [True, False, False, True]
    assert len({request.draw for request in model.requests}) == 4


def test_synthesize_supports_a_shell_program_in_assets_with_a_two_file_repair(synthesize, run_suite, tmp_path):
    notes = {f"docs/note{number}.txt": "" for number in range(300)}
    write_files(tmp_path, {"greet.sh": ". lib/word.sh\necho $WORD\n", "lib/word.sh": "WORD=bye\n", **notes})
    view = TaskView(
        instruction="Make greet.sh print hello and its argument.",
        environment=Environment(assets=snapshot_directory(tmp_path)),
        language="bash",
        focus=("greet.sh",),
    )

    def build_branch_script(name):
        return [
            [("read_file", {"path": "/app/lib/word.sh"}), ("run", {"command": "echo WORD=hello > lib/word.sh"})],
            [
                ("edit_file", {"path": "greet.sh", "old": "$WORD", "new": f"$WORD $1 # {name}"}),
                create_write_call("agent-tests/name.txt", name),
                create_write_call(
                    "agent-tests/run-tests.sh", f'[ "$(bash greet.sh $(cat agent-tests/name.txt))" = "hello {name}" ]'
                ),
                SUBMIT,
            ],
        ]

    model = ScriptedModel(branch0=build_branch_script("sun"), branch1=build_branch_script("moon"))
    synthesis = synthesize(model, view=view, pairs=2)
    prompt = model.requests[0].messages[1]["content"]
    assert "echo $WORD" in prompt
    assert prompt.count("docs/note") < 50
    assert "WORD=bye" in get_tool_results(model.requests[1])[0]
    assert synthesis.status == "validated"
    programs = ("echo hello $1", "echo hello sun", "echo hello moon")
    assert [run_suite(synthesis.suite, program, view, "greet.sh") for program in programs] == ["pass", "fail", "fail"]


def test_synthesize_excerpts_a_long_file_at_the_entry_point_and_truncates_output(synthesize):
    filler = "".join(f"def other{number}():\n    return clamp(1, 2, 3)\n\n\n" for number in range(2000))
    source = f"{filler}def clamp(x, lo, hi):\n    'The stub.'\n"
    view = TaskView(instruction="Implement it.", files={"big.py": source}, focus=("big.py",), entry_point="clamp")
    model = ScriptedModel(branch0=[[("run", {"command": "cat big.py"})]])
    synthesize(model, BRANCHES_ONLY.model_copy(update={"tool_output_chars": 1000}), view, pairs=1)
    assert "The stub." in model.requests[0].messages[1]["content"]
    assert len(json.dumps(model.requests[0].messages)) < 8000
    assert len(get_tool_results(model.requests[1])[0]) < 1100


def test_synthesize_keeps_command_changes_and_survives_invalid_write_paths(synthesize, tmp_path):
    write_files(tmp_path, {"lib/word.txt": "bye"})
    view = TaskView(
        instruction="Say hello.", environment=Environment(assets=snapshot_directory(tmp_path)), language="bash"
    )
    script = "mkdir -p agent-tests; echo 'grep -q hello lib/word.txt' > agent-tests/run-tests.sh"
    step = [
        create_write_call("lib", "a directory"),
        create_write_call("lib/word.txt/x", "through a file"),
        ("run", {"command": script}),
    ]
    model = ScriptedModel(branch0=[[*step, create_write_call("lib/word.txt", "hello"), SUBMIT]])
    synthesis = synthesize(model, BRANCHES_ONLY, view, pairs=1)
    assert synthesis.suite.files == {"run-tests.sh": "grep -q hello lib/word.txt\n"}
    assert "the pair is ready" in synthesis.notes[0]


def test_synthesize_rejects_a_flaky_suite(sandbox):
    class FlakySandbox:
        """Its second run of the repair fails."""

        prepare, runs = sandbox.prepare, 0

        def run(self, job):
            self.runs += 1
            return sandbox.run(job).model_copy(update={"exit_code": 1} if self.runs == 4 else {})

    model = ScriptedModel()
    synthesis = Engine(model, FlakySandbox(), Terms(pairs=1)).synthesize(BRANCHES_ONLY, CLAMP, 0)
    assert "a second run gave another result" in get_tool_results(model.requests[1])[-1]
    assert synthesis.status == "no_suite"
