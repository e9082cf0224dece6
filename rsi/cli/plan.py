from collections.abc import Iterator

from rsi.cli.formatting import format_duration, format_table, format_title, format_work_counts
from rsi.cli.parameters import JsonTerminal, Overrides
from rsi.cli.saved_overrides import compose_with_saved_overrides
from rsi.runs.plan import Plan, plan_search

MAX_PLAUSIBLE_GAIN = 0.25


def run_command(overrides: Overrides, terminal: JsonTerminal) -> None:
    settings, _ = compose_with_saved_overrides(overrides)
    plan = plan_search(settings, terminal)
    terminal.print_result(plan, format_plan(plan))


def format_plan(plan: Plan) -> str:
    is_measured = plan.rollout.basis == "pilot"
    basis = "measured in a pilot" if is_measured else "a guess; add plan.pilot=5 to `rsi plan` to measure it"
    cap = f", capped at ${plan.cap:,g}" if plan.cap else ""
    size = f"80% takes {plan.tasks_needed:,} validation tasks" if plan.tasks_needed else "no practical gate reaches 80%"
    rows = {
        "Agent": plan.agent,
        "Model": plan.model + (" (SIMULATED: it needs no key, and its dollars are notional)" if plan.simulated else ""),
        "Proposer": f"{plan.proposer_model}, about ${plan.proposal_usd:.2f} an edit",
        "Objective": format_title(plan.objective),
        "Search": "the paper's" if plan.method == "paper" else "ours (search=paper runs the paper's)",
        "Tasks": ", ".join(f"{count} {role}" for role, count in plan.splits.items()),
        "Work": f"about {format_work_counts(plan.challengers, plan.rollouts)}, in {format_duration(plan.seconds)}",
        "A rollout": f"${plan.rollout.usd:.3f} ({basis})",
        "Cost": f"about ${plan.usd:,.0f}, at least ${plan.minimum_usd:,.0f}{cap}",
        "Gate": _format_detectable_gain(plan),
        "Power": f"{plan.power:.0%} for a true gain of {plan.gain * 100:g} points (plan.gain={plan.gain:g}); {size}",
    }
    if plan.min_failure_count is not None:
        rows["Early stop"] = (
            f"if the initial strategy fails fewer than {plan.min_failure_count} of the first {plan.baseline_tasks} "
            f"proposal tasks, after about ${plan.baseline_tasks * plan.rollout.usd:,.0f}"
        )
    return "\n".join(["Plan", format_table(rows), *plan.notes, *_generate_warnings(plan)])


def _generate_warnings(plan: Plan) -> Iterator[str]:
    if plan.cap and (plan.detectable_gain or 1) > MAX_PLAUSIBLE_GAIN:
        yield (
            f"With {plan.splits['validation']} validation tasks this search will very likely release nothing, whatever "
            "it finds. Give it 300 tasks or more before you pay for it."
        )
    if plan.refusal:
        yield f"A search is refused: {plan.refusal}."


def _format_detectable_gain(plan: Plan) -> str:
    if plan.detectable_gain is None:
        return "is too small to release any gain reliably"
    return f"releases a true gain of {plan.detectable_gain * 100:.0f} points four times in five"
