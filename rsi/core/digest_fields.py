"""The fields that format version 1 includes in a digest even when they equal their defaults.

Users have stored digests of these records, so this table never changes. An entry holds all the version 1 fields of
one record, and applies to the class that has all of them: class and module names are not part of it.
"""

VERSION_1_FIELDS = tuple(
    frozenset(names.split())
    for names in (
        # Strategy, Shares, Lesson
        "lessons role0 role1 role2 cross_execution semantic_review corrective_feedback rounds differential_steps"
        " branch_steps review_steps feedback_steps shares selection tool_output_chars alternative_repairs independence"
        " mutants survivors per_test_verdicts stated_examples corrected_results separating_inputs tidy_suite"
        " test_seconds",
        "review feedback differential",
        "when do verify scope",
        # TaskView, Environment, Build, Service, Verifier, Program, Script
        "instruction environment files language focus entry_point timeout",
        "requirements without tools image services assets workdir variables",
        "context dockerfile args",
        "name image command variables",
        "command tests rule variables timeout",
        "changes script",
        "text folder variables timeout",
        # Terms, SplitSettings, SearchSettings, Manifest (of splits), PanelSettings, Request
        "pairs allowance",
        "proposal development validation min_solution_lines max_solution_lines min_checks quotas",
        "method components challengers screen_size failures width",
        "format_version seed proposal development validation left_out notes",
        "candidates samples max_tokens seed",
        "messages tools max_tokens draw",
    )
)
