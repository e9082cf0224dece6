import difflib
import textwrap
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated

from typer import Argument

from rsi.cli.parameters import JsonTerminal, RunDirectory
from rsi.cli.terminal import Terminal
from rsi.core.errors import InfrastructureError, InputError
from rsi.models.protocol import Message
from rsi.records.reader import LedgerReader
from rsi.records.run_state import RESULT_LABELS, RunState
from rsi.records.schema import RolloutRow, TaskRow
from rsi.records.transcripts import read_transcripts
from rsi.scoring.outcome import SuiteOutcome
from rsi.tasks.transcript import TranscriptMessage

type Transcripts = dict[str, tuple[Message, ...]]


def run_command(
    run_dir: RunDirectory,
    task_id: Annotated[str, Argument(metavar="TASK_ID", help="A `task_id` of the ledger's `tasks` table.")],
    terminal: JsonTerminal,
) -> None:
    with LedgerReader(run_dir) as ledger:
        state = RunState(ledger)
        task = _find_task(ledger, task_id)
        instruction = task.instruction if task.instruction is not None else _load_instruction(state, task, terminal)
        rollouts = [
            (row, read_transcripts(ledger, row.synthesis) if row.synthesis else {})
            for row in ledger.scan(RolloutRow, task=task.key)
        ]
    metadata = state.metadata
    lines = [
        f"Task {task.task_id} ({task.role}); agent {metadata.agent}; model {metadata.model}; rollouts: {len(rollouts)}",
        *filter(None, [state.caveat]),
        _format_section("Instruction", "not available" if instruction is None else instruction),
        *_format_rollouts(rollouts),
    ]
    result = {
        **task.model_dump(exclude={"key"}),
        **metadata.model_dump(include={"agent", "model", "model_kind"}),
        "instruction": instruction,
        "rollouts": [row.model_dump(mode="json") | {"transcripts": transcripts} for row, transcripts in rollouts],
    }
    terminal.print_result(result, "\n".join(lines))


def _find_task(ledger: LedgerReader, task_id: str) -> TaskRow:
    tasks = {row.task_id: row for row in ledger.scan(TaskRow)}
    if task_id not in tasks:
        nearest_ids = difflib.get_close_matches(task_id, tasks, n=1, cutoff=0)
        suggestion = f"; the nearest id is {nearest_ids[0]}" if nearest_ids else ""
        raise InputError(f"{ledger.run_dir}: has no task with the id {task_id}{suggestion}")
    return tasks[task_id]


def _load_instruction(state: RunState, task: TaskRow, terminal: Terminal) -> str | None:
    """Return the instruction from the run's task source, for a ledger of format 1, or None if that is unavailable."""
    from rsi.runs.resume import load_invocation, restore_inputs, restore_settings  # slow, and rarely needed
    from rsi.runs.run_inputs import open_sandbox_for_source

    try:
        invocation = load_invocation(state.ledger, state.metadata)
        settings = restore_settings(state.metadata, {"tasks.source": invocation.tasks, "initial": invocation.initial})
        with closing(open_sandbox_for_source(settings.sandbox, invocation.tasks, settings.model.kind)) as sandbox:
            return restore_inputs(settings, state, sandbox, terminal).tasks[task.key].view.instruction
    except (InputError, InfrastructureError) as error:
        terminal.note(f"The ledger has no instruction for this task, and the run's tasks cannot be read: {error}")
        return None


def _format_rollouts(rollouts: list[tuple[RolloutRow, Transcripts]]) -> Iterator[str]:
    first_numbers: dict[str, int] = {}  # by a transcript's text, the first rollout that has it
    for number, (row, transcripts) in enumerate(rollouts, 1):
        challenger = "" if row.challenger is None else f", challenger {row.challenger}"
        setup = f"{row.purpose}, strategy {row.strategy[:12]}{challenger}, draw {row.draw}"
        yield f"\nRollout {number}: {RESULT_LABELS[row.success]} ({setup}, ${row.usd:.4f}, {row.seconds:.1f} s)"
        sections = []
        for label, messages in transcripts.items():
            text = "\n".join(map(_format_message, messages))
            first_number = first_numbers.setdefault(text, number)
            sections.append(
                (f"Transcript: {label}", text if first_number == number else f"as in rollout {first_number}")
            )
        if row.synthesis:
            sections.append(("Notes", "\n".join(row.synthesis.notes)))
            suite = "\n".join(_format_section(path, text) for path, text in row.synthesis.suite.files.items())
            sections.append((f"Suite: {row.synthesis.status}", suite or "no files"))
        if row.outcome:
            sections.append(("Verdicts", _format_verdicts(row.outcome)))
            sections.append(("Evidence", "\n".join(row.outcome.evidence)))
        yield from (textwrap.indent(_format_section(heading, text), "  ") for heading, text in sections if text)


def _format_message(chat_message: Message) -> str:
    message = TranscriptMessage.from_chat_message(chat_message)
    reasoning = f"{_format_section('[reasoning]', message.reasoning_content)}\n" if message.reasoning_content else ""
    return reasoning + _format_section(f"[{message.role}]", message.render_text())


def _format_verdicts(outcome: SuiteOutcome) -> str:
    verdicts = {
        "initial program (expected: fail)": (outcome.initial,),
        "reference (expected: pass)": (outcome.reference,),
        "valid programs (expected: pass)": outcome.valid,
        "invalid programs (expected: fail)": outcome.invalid,
        "mutants (expected: fail)": outcome.mutants,
    }
    rows = {name: ", ".join(verdict or "not run" for verdict in values) for name, values in verdicts.items()}
    details = {"failure class": outcome.failure, "disqualified": outcome.disqualified}
    return "\n".join(f"{name}: {value}" for name, value in (rows | details).items() if value)


def _format_section(heading: str, text: str) -> str:
    """Indent `text` under `heading`, so that a model's output cannot be mistaken for a heading."""
    return f"{heading}\n{textwrap.indent(text, '  ')}".rstrip()
