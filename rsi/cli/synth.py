from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsi.cli.formatting import format_reasons, quote_argument, truncate_to_line
from rsi.cli.parameters import TASKS_HELP, JsonTerminal, Overrides
from rsi.cli.terminal import Terminal
from rsi.cli.withheld_files import format_withheld_files
from rsi.core.errors import InputError
from rsi.core.files import read_bounded_text
from rsi.models.preflight import check_model
from rsi.models.terms import Terms
from rsi.runs.agent_factory import create_agent
from rsi.runs.agent_settings import EMPTY_STRATEGY
from rsi.runs.overrides import compose
from rsi.runs.run_inputs import open_sandbox_for_source, read_agent_strategy, read_tasks
from rsi.runs.settings import SynthSettings
from rsi.runs.suite_writing import write_suites
from rsi.runs.working_copy import WorkingCopyReport, write_repository_tests
from rsi.synthesis.stage_caps import resolve_terms
from rsi.tasks.suite import SUITE_DIRECTORY, SUITE_ENTRY_SCRIPT
from strategy_schema.any_strategy import AnyStrategy

MAX_INSTRUCTION_BYTES = 200_000
STRATEGY_HELP = "A file, `paper`, `improved` (the default for agent=builtin) or `empty` (for other agents)."
PROVISIONAL_NOTE = "A provisional suite was not both reviewed and passed by an independent repair."


def run_command(
    *,
    source: Annotated[str | None, Argument(metavar="TASKS", help=TASKS_HELP)] = None,
    overrides: Overrides,
    strategy_name: Annotated[str | None, Option("--strategy", help=STRATEGY_HELP)] = None,
    repo: Annotated[Path | None, Option(help="Write tests for this working copy instead of TASKS.")] = None,
    instruction_file: Annotated[Path | None, Option("--instruction", help="With --repo: the change to test.")] = None,
    base: Annotated[str | None, Option(help="With --repo: the revision before the change, if it is made.")] = None,
    output_directory: Annotated[Path | None, Option("--out", help="With --repo, defaults to the working copy.")] = None,
    terminal: JsonTerminal,
) -> None:
    settings = compose(SynthSettings, overrides)
    if source and output_directory and not (repo or instruction_file or base):
        strategy, settings = _load_strategy(strategy_name, settings, terminal)
        _write_task_suites(source, output_directory, strategy, settings, terminal)
    elif repo and instruction_file and not source:
        strategy, settings = _load_strategy(strategy_name, settings, terminal)
        instruction = read_bounded_text(instruction_file, MAX_INSTRUCTION_BYTES).strip()
        if not instruction:
            raise InputError(f"{instruction_file}: is empty; describe the change that the tests are for")
        report = write_repository_tests(
            repo, instruction, strategy, settings, terminal, base, output_directory, instruction_file
        )
        lines = [*format_withheld_files(report.withheld), *_format_repository_report(report, repo, settings)]
        terminal.print_result(report, "\n".join(lines), exit_status=0 if report.folder else 1)
    else:
        raise InputError("give TASKS and --out DIR, or else --repo PATH and --instruction FILE")


def _load_strategy(name: str | None, settings: SynthSettings, terminal: Terminal) -> tuple[AnyStrategy, SynthSettings]:
    """Return the strategy `name`, and validated `settings` with the terms of its frozen file."""
    agent = create_agent(settings)
    name = name or ("improved" if settings.agent.is_builtin else EMPTY_STRATEGY)
    strategy, frozen = read_agent_strategy(name, settings.agent)
    if frozen and frozen.agent != settings.agent.name:
        terminal.note(f"{name} was searched with agent={frozen.agent}, so its evidence is for another agent.")
    elif frozen and frozen.prompts_digest != agent.fingerprint["agent_prompts"]:
        terminal.note(f"{name} was searched with other prompts, so its evidence is for another engine.")
    if frozen and frozen.model_kind != "live":
        terminal.note(f"{name} was searched with a {frozen.model_kind.upper()} model, not a live one.")
    if frozen:  # the terms that its evidence is for, unless the user names others
        overrides = settings.terms.model_dump(exclude_unset=True)
        if settings.agent.is_builtin:
            terms = resolve_terms(frozen.terms, overrides, settings.model.kind, terminal.note)
        else:
            terms = Terms.model_validate(frozen.terms | overrides)
        settings = settings.model_copy(update={"terms": terms})
    agent.check_terms(settings.terms)
    if settings.executor.name != "local":
        raise InputError("rsi synth runs on this machine only; executor=ray is for a search")
    check_model(settings.model)
    settings.require_budget()
    terminal.has_notional_prices = settings.model.kind == "simulated"
    return strategy, settings


def _write_task_suites(
    source: str, output_directory: Path, strategy: AnyStrategy, settings: SynthSettings, terminal: Terminal
) -> None:
    with closing(open_sandbox_for_source(settings.sandbox, source, settings.model.kind)) as sandbox:
        tasks, unsupported = read_tasks(source, sandbox, terminal)
        terminal.phase("Writing suites")
        report = write_suites(tasks, strategy, output_directory, settings, sandbox, terminal)
    report = report.model_copy(update={"broken": unsupported | report.broken})
    if report.tasks == report.statuses.get("broken", 0) + len(report.unverified):
        heading = f"No task has a suite that passed on any program. It cost ${report.spend:.2f}."
        terminal.print_result(report, "\n".join([heading, *format_reasons(report.broken | report.unverified)]), 1)
        return
    counts = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in report.statuses.items())
    lines = [f"Suites for {report.tasks} tasks are in {output_directory} ({counts}), for ${report.spend:.2f}."]
    if "provisional" in report.statuses and settings.agent.is_builtin:
        lines.append(PROVISIONAL_NOTE)
    if report.model_kind != "live":
        lines.append(f"The model was {report.model_kind.upper()}: these suites say nothing of a live one.")
    lines += format_reasons(report.unverified, "No suite that passed on any program:")
    lines += format_reasons(report.broken, "Could not be run:")
    lines.append(f"Next: rsi score {quote_argument(source)} --suites {quote_argument(output_directory)}")
    terminal.print_result(report, "\n".join(lines))


def _format_repository_report(report: WorkingCopyReport, repo: Path, settings: SynthSettings) -> Iterator[str]:
    if report.unverified_suite:
        yield f"The suite passed on no program, so it is not added to your files. It cost ${report.spend:.2f}."
        yield f"Its output on the working copy:\n{report.failures}"
        yield f"It is kept in {report.unverified_suite}."
        yield f"If the environment is broken, fix that and run this again; otherwise add seed={settings.seed + 1}."
        return
    if report.folder is None:
        yield f"No suite was found that fails before the change, so nothing was written. It cost ${report.spend:.2f}."
        yield from (f"  {truncate_to_line(note, 200)}" for note in report.notes)
        yield f"If the change is already made, add --base HEAD. For a new attempt, add seed={settings.seed + 1}."
        return
    yield f"Wrote a {report.status} suite to {report.folder}, for ${report.spend:.2f}."
    if not (settings.agent.is_builtin or report.on_working_copy):
        yield "It fails on the working copy. Whether it passes once the change is made has not been checked."
    if report.status == "provisional" and settings.agent.is_builtin:
        yield f"{PROVISIONAL_NOTE} It had terms.pairs={settings.terms.pairs} authors."
    if report.on_working_copy:
        yield f"Its verdict on the working copy: {report.on_working_copy}.\n{report.failures}".strip()
    command = f"bash {quote_argument(repo / SUITE_DIRECTORY / SUITE_ENTRY_SCRIPT)}"
    yield (
        f"Next: {command}" if report.folder == repo / SUITE_DIRECTORY else f"Next: copy it into {repo}, then {command}"
    )
