"""Named strategies."""

from strategy_schema.strategy import Strategy

PRESETS = {
    "paper": Strategy(),
    "improved": Strategy(
        selection="rejection",
        tool_output_chars=4000,
        alternative_repairs=2,
        independence="structure",
        mutants=6,
        survivors=2,
        per_test_verdicts=True,
        stated_examples=True,
        corrected_results=True,
        separating_inputs=60,
        tidy_suite=True,
        test_seconds=10,
    ),
}
