import pytest

from rsi.simulation.request_parser import parse_request
from rsi.synthesis.timeouts import add_timeout
from rsi.tasks.suite import Suite
from strategy_schema.presets import PRESETS
from strategy_schema.strategy import Strategy
from tests.support.scripted_model import (
    ABOVE,
    BELOW,
    CLAMP,
    CORRECT,
    INSIDE,
    NO_LOWER_BOUND,
    ScriptedModel,
    create_review_step,
    create_submit_step,
)

HANGING_PROGRAM = (
    "import contextlib, time\n\ndef clamp(*_):\n  while 1:\n    with contextlib.suppress(Exception): time.sleep(1)"
)
WRONG = "clamp(1, 2, 4) == 1"


def get_suite_text(synthesis):
    return "\n".join(synthesis.suite.files.values())


def create_model_with_wrong_assertion():
    return ScriptedModel(branch2=[create_submit_step(NO_LOWER_BOUND, inside=INSIDE, low=WRONG)])


def test_synthesize_keeps_the_valid_tests_of_a_wrong_suite_only_with_per_test_verdicts(synthesize):
    assert INSIDE not in get_suite_text(synthesize(create_model_with_wrong_assertion()))
    filtered = synthesize(create_model_with_wrong_assertion(), Strategy(per_test_verdicts=True))
    assert INSIDE in get_suite_text(filtered)
    assert "clamp(1, 2, 4)" not in get_suite_text(filtered)
    assert filtered.status == "validated"


@pytest.mark.parametrize("per_test", [False, True])
def test_synthesize_corrects_a_wrong_assertion_to_the_consensus_result(synthesize, per_test):
    synthesis = synthesize(
        create_model_with_wrong_assertion(), Strategy(per_test_verdicts=per_test, corrected_results=True)
    )
    assert "assert clamp(1, 2, 4) == 2" in get_suite_text(synthesis)


def test_synthesize_drops_only_the_blocked_test_and_does_not_regenerate_it(synthesize):
    unsupported = "clamp(9, 1, 8) == 8"
    finding = {"kind": "unsupported_assertion", "quote": unsupported, "reason": "Left open.", "allowed": "An error."}
    model = ScriptedModel(
        branch0=[create_submit_step(CORRECT[0], above=ABOVE, unsupported=unsupported)],
        review=lambda parsed: create_review_step(finding) if unsupported in str(parsed.suite) else create_review_step(),
    )
    text = get_suite_text(synthesize(model, Strategy(per_test_verdicts=True, corrected_results=True)))
    assert ABOVE in text
    assert unsupported not in text


def test_synthesize_prefers_a_stated_example_to_two_agreeing_repairs(synthesize, run_suite):
    view = CLAMP.model_copy(update={"instruction": f"{CLAMP.instruction}\n>>> clamp(1, 2, 4)\n2\n"})
    model = ScriptedModel(
        branch0=[create_submit_step(NO_LOWER_BOUND, above=ABOVE, low=WRONG)],
        branch1=[create_submit_step("def clamp(x, lo, hi):\n    return hi if x > hi else x\n", low=WRONG)],
    )
    for examples, verdicts in ((False, ["fail", "pass"]), (True, ["pass", "fail"])):
        suite = synthesize(model, Strategy(per_test_verdicts=True, stated_examples=examples), view).suite
        assert [run_suite(suite, source) for source in (CORRECT[0], NO_LOWER_BOUND)] == verdicts


def build_scripts_without_lower_bound():
    checks = [ABOVE, "clamp(2, 2, 9) == 2", "clamp(3, 3, 6) == 3"]
    return {f"branch{index}": [create_submit_step(CORRECT[index], one=check)] for index, check in enumerate(checks)}


def test_synthesize_adds_separating_inputs_within_the_domain(synthesize, run_suite):
    model = ScriptedModel(**build_scripts_without_lower_bound())
    assert run_suite(synthesize(model).suite, NO_LOWER_BOUND) == "pass"
    synthesis = synthesize(model, Strategy(mutants=4, separating_inputs=30))
    assert run_suite(synthesis.suite, NO_LOWER_BOUND) == "fail"
    assert [run_suite(synthesis.suite, source) for source in CORRECT] == ["pass"] * 3
    assert "-" not in synthesis.suite.files["test_clamp_checks.py"]  # no author used a negative number


def test_synthesize_adds_no_checks_from_a_single_repair(synthesize):
    strategy = Strategy(mutants=4, separating_inputs=30, corrected_results=True)
    assert get_suite_text(synthesize(ScriptedModel(), strategy, pairs=1)).count("assert") == 1


def test_synthesize_drops_an_added_check_that_the_reviewer_blocks(synthesize):
    def block_first_check(parsed):
        added = parsed.suite.get("agent-tests/test_clamp_checks.py")
        quotes = [line.strip() for line in (added or "").splitlines() if "assert" in line][:1]
        return create_review_step(
            *({"kind": "unsupported_assertion", "quote": q, "reason": "Open.", "allowed": "Any."} for q in quotes)
        )

    strategy = Strategy(mutants=4, separating_inputs=30)
    unfiltered = synthesize(ScriptedModel(**build_scripts_without_lower_bound()), strategy)
    filtered = synthesize(ScriptedModel(**build_scripts_without_lower_bound(), review=block_first_check), strategy)
    assert get_suite_text(filtered).count("assert") == get_suite_text(unfiltered).count("assert") - 1


def test_synthesize_sends_surviving_mutants_as_feedback(synthesize):
    model = ScriptedModel(
        branch0=[create_submit_step(CORRECT[1], a=INSIDE)], feedback=[create_submit_step(CORRECT[1], a=INSIDE, b=BELOW)]
    )
    synthesis = synthesize(model, Strategy(mutants=5, survivors=2), pairs=1)
    evidence = parse_request(model.get_stage_requests("feedback")[0]).evidence
    assert [kind for kind, _ in evidence] == ["survivor"] * 2
    assert all("\n-  " in text and "\n+  " in text for _, text in evidence)
    assert BELOW in get_suite_text(synthesis)


def test_synthesize_prefers_the_suite_that_kills_mutants_with_rejection_selection(synthesize):
    model = ScriptedModel(
        branch0=[create_submit_step(CORRECT[1], weak="clamp(5, 1, 3) is not None")],
        branch1=[create_submit_step(CORRECT[1], above=ABOVE, below=BELOW, inside=INSIDE)],
    )
    assert BELOW not in get_suite_text(synthesize(model, pairs=2))
    assert BELOW in get_suite_text(synthesize(model, Strategy(selection="rejection", mutants=5), pairs=2))


def test_synthesize_treats_a_renamed_repair_as_equivalent_by_structure(synthesize):
    copy = "def clamp(v, lo, hi):\n    # Keep it in range.\n    return max(lo,  min(v, hi))\n"
    overfit = "clamp(2, 5, 1) == 5"
    model = ScriptedModel(
        branch0=[create_submit_step(CORRECT[0], crossed=overfit)], branch1=[create_submit_step(copy, below=BELOW)]
    )
    for rule, merged in (("bytes", True), ("structure", False)):
        assert (overfit in get_suite_text(synthesize(model, Strategy(independence=rule)))) == merged


def test_synthesize_validates_identical_repairs_by_structure(synthesize):
    model = ScriptedModel(branch1=[create_submit_step(CORRECT[0], below=BELOW)])
    assert synthesize(model, pairs=2).status == "provisional"
    assert synthesize(model, Strategy(independence="structure"), pairs=2).status == "validated"


def test_synthesize_returns_one_deduplicated_file_with_a_timeout_for_the_improved_preset(synthesize, run_suite):
    model = ScriptedModel(branch1=[create_submit_step(CORRECT[1], same=ABOVE, above=BELOW)])
    suite = synthesize(model, PRESETS["improved"].model_copy(update={"test_seconds": 1})).suite
    assert sorted(suite.files) == ["conftest.py", "run-tests.sh", "test_clamp.py"]
    text = suite.files["test_clamp.py"]
    assert (text.count(ABOVE), text.count(BELOW), text.count("import clamp")) == (1, 1, 1)
    assert "def test_above_2" in text
    assert run_suite(suite, HANGING_PROGRAM) == "fail"


def test_add_timeout_limits_the_whole_suite_for_another_runner(run_suite):
    view = CLAMP
    suite = add_timeout(Suite(files={"run-tests.sh": "bash solution.sh"}), view.model_copy(update={"timeout": 1.5}), 1)
    assert [run_suite(suite, program, view, "solution.sh") for program in ("true", "sleep 60")] == ["pass", "fail"]
