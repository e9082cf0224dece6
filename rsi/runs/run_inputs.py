"""Reads a search's inputs: the tasks, the objective and the initial strategy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_splits.manifest import SplitManifest
from data_splits.split_item import SplitItem
from rsi.agents.external.job import check_imports
from rsi.core.errors import InputError
from rsi.models.settings import ModelSettings
from rsi.programs.syntax import find_changed_lines
from rsi.runs.agent_settings import EMPTY_STRATEGY, AgentSettings
from rsi.runs.progress import Watcher
from rsi.runs.settings import Settings
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.sandbox.protocol import ResolvingSandbox
from rsi.scoring.outcome import MIN_PANEL_FRACTION, Objective
from rsi.tasks.load import load_tasks
from rsi.tasks.task import Task
from rsi.tasks.view import TaskView
from strategy_schema.any_strategy import AnyStrategy
from strategy_schema.load import StrategyLineage, format_suggestion, load_lineage
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.presets import PRESETS

BUILTIN_SOURCES = ("demo", "full")
NAMED_STRATEGIES: dict[str, AnyStrategy] = {**PRESETS, EMPTY_STRATEGY: MarkdownStrategy.parse("")}


@dataclass(frozen=True)
class RunInputs:
    tasks: dict[str, Task]  # those that may take a role, by digest
    items: list[SplitItem]
    objective: Objective
    initial: StrategyLineage
    notes: tuple[str, ...]

    def list_startup_views(self, manifest: SplitManifest) -> list[TaskView]:
        """Return the views of all splits for an agent's startup check, proposal tasks first."""
        members = (*manifest.proposal, *manifest.development, *manifest.validation)
        return [self.tasks[member.task].view for member in members]


def open_sandbox_for_source(settings: SandboxSettings, source: str, model_kind: str) -> ResolvingSandbox:
    """Open a sandbox. Only the simulated model on the built-in tasks may run without isolation."""
    return open_sandbox(settings, trusted=source in BUILTIN_SOURCES and model_kind == "simulated")


def read_strategy(name: str) -> StrategyLineage:
    return StrategyLineage(NAMED_STRATEGIES[name], None) if name in NAMED_STRATEGIES else load_lineage(Path(name))


def read_agent_strategy(name: str, agent: AgentSettings) -> StrategyLineage:
    """Return the strategy `name`. Raises InputError unless it has the type that `agent` takes."""
    lineage = read_strategy(name)
    check_strategy_type(lineage.strategy, agent, name)
    return lineage


def check_strategy_type(strategy: AnyStrategy, agent: AgentSettings, name: str) -> None:
    is_markdown = isinstance(strategy, MarkdownStrategy)
    if is_markdown and agent.is_builtin:
        raise InputError(
            f"{name}: is a Markdown strategy, which agent=builtin cannot use; "
            "name the agent that reads it, such as agent=claude_code"
        )
    if not is_markdown and not agent.is_builtin:
        raise InputError(
            f"{name}: is a strategy for agent=builtin; agent={agent.name} takes a Markdown file such as AGENTS.md, "
            f"a frozen file that holds one, or `{EMPTY_STRATEGY}`"
        )
    if agent.file:
        check_imports(strategy.render_text())


def read_tasks(source: str, sandbox: ResolvingSandbox, watcher: Watcher) -> tuple[list[Task], dict[str, str]]:
    """Return the tasks of `source`, and the reason for each task that was refused."""
    if source in BUILTIN_SOURCES:
        from rsi.mining.builtin_datasets import load_builtin_tasks

        watcher.phase(f"Reading the {source} tasks (they are mined on first use)")
        return load_builtin_tasks(source, sandbox, watcher.progress), {}
    if not Path(source).exists():
        raise InputError(f"{source}: no such file or directory{format_suggestion(source, BUILTIN_SOURCES)}")
    watcher.phase("Reading the tasks")
    loaded = load_tasks(source)
    return list(loaded.tasks), loaded.refused


def read_inputs(settings: Settings, sandbox: ResolvingSandbox, watcher: Watcher) -> RunInputs:
    initial = read_agent_strategy(settings.initial, settings.agent)
    all_tasks, refused = read_tasks(settings.tasks.source, sandbox, watcher)
    public = [task.with_suite_seconds(settings.tasks.suite_seconds) for task in all_tasks if not task.held_out]
    tasks = _filter_recorded_tasks(public, settings.model)
    objective, scorable = choose_objective(tasks, settings.objective)
    first_refusal = next((f" ({name}: {reason})" for name, reason in refused.items()), "")
    excluded_counts = {
        f"cannot be run here{first_refusal}": len(refused),
        "are the benchmark's test tasks": len(all_tasks) - len(public),
        "have no recording": len(public) - len(tasks),
        "have no invalid program for Joint Success": len(tasks) - len(scorable),
    }
    notes = [f"Left out: {count} tasks that {reason}." for reason, count in excluded_counts.items() if count]
    if not scorable:
        raise InputError(f"{settings.tasks.source}: no task can take a role. {' '.join(notes)}")
    items = [create_split_item(task) for task in scorable]
    return RunInputs({task.digest: task for task in scorable}, items, objective, initial, tuple(notes))


def _filter_recorded_tasks(tasks: list[Task], model: ModelSettings) -> list[Task]:
    if not model.recording:
        return tasks
    from rsi.simulation.recorded_model import read_recordings

    recorded = read_recordings(model.recording)
    return [task for task in tasks if task.id in recorded]


def choose_objective(tasks: Sequence[Task], requested: Objective | str) -> tuple[Objective, list[Task]]:
    """Return the objective and its tasks. `auto` prefers Joint Success, which does not reward an empty suite."""
    with_panel = [task for task in tasks if task.invalid]
    if requested == "joint_success" or (requested == "auto" and len(with_panel) >= MIN_PANEL_FRACTION * len(tasks)):
        return "joint_success", with_panel
    return "reference_acceptance", list(tasks)


def create_split_item(task: Task) -> SplitItem:
    return SplitItem(
        digest=task.digest,
        name=task.id,
        source=task.source,
        instruction=task.view.instruction,
        solution=_extract_solution(task),
        group=task.group,
        module=task.module,
        checks=task.checks,
    )


def _extract_solution(task: Task) -> str:
    """Return the reference's changed lines. Whole files would make all tasks of one module near-duplicates."""
    parts = [task.reference.script.text] if task.reference.script else []
    for path, after in sorted(task.reference.changes.items()):
        spans = [(span.start, span.end) for span in task.entries if span.path == path]
        for start, end in spans or filter(None, [find_changed_lines(task.view.files.get(path, ""), after or "")]):
            parts += (after or "").splitlines()[start - 1 : end]
    return "\n".join(parts)
