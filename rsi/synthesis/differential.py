"""The differential challenge: an author looks for an input on which two mutually accepted repairs differ."""

from itertools import combinations

from rsi.models.token_allowance import TokenAllowance
from rsi.synthesis.author import AuthorResult, SuiteAuthor
from rsi.synthesis.peer_validation import PeerValidationState
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.tool_loop import AgentConfig
from rsi.synthesis.workspace import diff_programs


def run_differential_challenge(
    context: StageContext, config: AgentConfig, state: PeerValidationState, results: list[AuthorResult]
) -> list[AuthorResult]:
    """Return `results` with at most one author's revised. Runs at most once per rollout."""
    authors = _find_agreeing_authors(state, results)
    if not authors or not config.steps or any(use.stage == "differential" for use in context.stages):
        return results
    author, peer = authors
    original, peer_repair = results[author], results[peer].pair.repair

    def revise_pair(allowance: TokenAllowance) -> AuthorResult:
        diff = diff_programs(context.runner, original.pair.repair, peer_repair)
        return SuiteAuthor(context, config, author, original).write_pair(allowance, "differential", difference=diff)

    inputs = (config, author, original, peer_repair)
    revised = context.run_model_stage("differential", None, inputs, AuthorResult, revise_pair)
    pair = revised.pair
    # The new test may have shown that the author's own repair is the wrong one.
    is_valid = pair.ready or (pair.eligible and context.runner.run(pair.suite, peer_repair).verdict == "pass")
    change = "unchanged" if pair == original.pair else "revised" if is_valid else "revision dropped"
    subject = f"differential challenge of author {author + 1} with repair {peer + 1}"
    context.add_note(f"{subject}: {change}, {revised.ending}.")
    return [*results[:author], revised, *results[author + 1 :]] if is_valid else results


def _find_agreeing_authors(state: PeerValidationState, results: list[AuthorResult]) -> tuple[int, int] | None:
    """Return two authors whose accepted pairs feedback left unchanged, and whose different repairs pass both suites."""
    unchanged = [author for author, result in enumerate(results) if result.pair == state.pairs[author]]
    for first, second in combinations(filter(state.is_accepted, unchanged), 2):
        agree = {first, second} <= state.get_witnesses(first) & state.get_witnesses(second)
        if agree and state.pairs[first].repair != state.pairs[second].repair:
            return first, second
    return None
