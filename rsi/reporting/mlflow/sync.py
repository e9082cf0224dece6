"""Copies a ledger into MLflow. Every step is idempotent, so a kill or an outage never duplicates or drops a row."""

import itertools
import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.tracing.client import TracingClient
from mlflow.utils.validation import MAX_MODEL_REGISTRY_TAG_VALUE_LENGTH

from rsi.core.git import strip_credentials
from rsi.records.reader import LedgerReader
from rsi.records.run_state import STATUS_DESCRIPTIONS, RunState
from rsi.records.schema import ChallengerRow, ChargeRow, DevelopmentScoreRow, LedgerRow, RolloutRow, RunMetadataRow
from rsi.records.summary import FROZEN_FILE, SUMMARY_FILE
from rsi.reporting.mlflow.traces import build_spans
from rsi.reporting.mlflow.tracking_store import create_store, get_artifact_root
from rsi.search.decision import Decision
from strategy_schema.any_strategy import AnyStrategy
from strategy_schema.markdown import MarkdownStrategy

BATCH_SIZE = 50  # rows between two progress tags; MLflow links at most 100 traces at once
NOTE_TAG = "mlflow.note.content"
TAG_PREFIX = "mlflow.rsi"  # for bookkeeping: the UI hides tags that begin with "mlflow."
MAX_TAG_CHARS = 6000
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # an experiment of runs, not a traced app


class MlflowSynchronizer:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._paid_keys: set[int] = set()  # hashes of the cost items of the rollouts up to `_position`
        self._position = 0

    def sync_ledger(self, ledger: LedgerReader, *, live: bool) -> None:
        """Copy the rows that MLflow lacks. `live` is True while the search is running."""
        create_store(self.uri)
        run = _MlflowRun(self.uri, RunState(ledger))
        for rollouts in run.iterate_new_batches(RolloutRow):
            run.add_rollouts(rollouts, self._find_reused_keys(ledger, run.count_copied_rows(RolloutRow), rollouts))
        for challenger in itertools.chain.from_iterable(run.iterate_new_batches(ChallengerRow)):
            run.add_challenger(challenger)
        for scores in run.iterate_new_batches(DevelopmentScoreRow):
            run.add_scores(scores)
        for _ in run.iterate_new_batches(RunMetadataRow):
            run.add_facts()
        run.set_status(live)

    def _find_reused_keys(self, ledger: LedgerReader, position: int, rollouts: Sequence[RolloutRow]) -> list[set[str]]:
        """Return, for each of the `rollouts` that follow `position`, the cost items that an earlier one paid for."""
        for rollout in itertools.islice(ledger.scan(RolloutRow, self._position), max(0, position - self._position)):
            self._paid_keys.update(map(hash, _get_cost_keys(rollout)))
            self._position += 1
        reused: list[set[str]] = []
        batch_keys: set[str] = set()
        for keys in map(_get_cost_keys, rollouts):
            reused.append({key for key in keys if key in batch_keys or hash(key) in self._paid_keys})
            batch_keys |= keys
        return reused


class _MlflowRun:
    """The MLflow run of one search, with a child run per challenger. Its tags count the copied rows of each table."""

    def __init__(self, uri: str, state: RunState) -> None:
        self.client = MlflowClient(uri, registry_uri=uri)
        self.tracing = TracingClient(uri)
        self.state = state
        origin, started = state.ledger.get_origin()
        self.started_ms = int(started * 1000)
        self.model_kind = state.metadata.model_kind
        self.label = "" if self.model_kind == "live" else f" ({self.model_kind})"
        self.experiment = self._get_or_create_experiment(f"rsi{self.label}", get_artifact_root(uri))
        run = self._get_or_create_run(origin, state.metadata.name, {}, started)
        self.id, self.tags = run.info.run_id, run.data.tags
        self.children: dict[int, str] = {}

    def count_copied_rows(self, row_type: type[LedgerRow]) -> int:
        return int(self.tags.get(f"{TAG_PREFIX}.copied.{row_type.table}", 0))

    def iterate_new_batches[R: LedgerRow](self, row_type: type[R]) -> Iterator[Sequence[R]]:
        """Yield the rows that MLflow lacks. A batch is recorded as copied when the next one is requested."""
        ledger, tag = self.state.ledger, f"{TAG_PREFIX}.copied.{row_type.table}"
        # A fact added since the RunState was read must wait for the next pass.
        last = self.state.fact_count if row_type is RunMetadataRow else ledger.count(row_type)
        position = self.count_copied_rows(row_type)
        rows = itertools.islice(ledger.scan(row_type, position), max(0, last - position))
        for batch in itertools.batched(rows, BATCH_SIZE, strict=False):
            yield batch
            self.tags[tag] = str(position := position + len(batch))
            self.client.set_tag(self.id, tag, self.tags[tag])

    def add_rollouts(self, rollouts: Sequence[RolloutRow], reused: list[set[str]]) -> None:
        """Log a trace per rollout and link it to the main run and to its challenger's child run."""
        traces = [build_spans(self.state, *pair) for pair in zip(rollouts, reused, strict=True)]
        self.tracing.log_spans(self.experiment, [span for trace in traces for span in trace])
        links = defaultdict(list)  # run to the root spans of its traces
        for rollout, (root, *_) in zip(rollouts, traces, strict=True):
            links[self.id].append(root)
            if rollout.challenger is not None:
                links[self._get_or_create_child(rollout.challenger, rollout.started)].append(root)
        for run, roots in links.items():
            self.client.link_traces_to_run([root.trace_id for root in roots], run)
            self.client.set_tag(run, f"{TAG_PREFIX}.ended", (roots[-1].end_time_ns or 0) // 10**6)

    def add_challenger(self, row: ChallengerRow) -> None:
        """Log a challenger's edit, strategy and metrics to its child run, then terminate that run."""
        run = self._get_or_create_child(row.number)
        diff = self.state.diff_strategies(row.parent, row.strategy) if row.strategy else ""
        self.client.log_dict(run, row.model_dump(exclude={"key"}), "edit.json")
        if row.strategy:
            self._log_strategy(run, row.strategy, "strategy")
            self.client.log_text(run, diff, "strategy.diff.txt")
        sections = {
            "Edit": row.summary,
            "Reason": row.reason,
            "Fate": STATUS_DESCRIPTIONS[row.fate],
            "Lesson": row.lesson,
        }
        metrics = {"screen_wins": row.wins, "screen_losses": row.losses, "development_net_wins": row.development}
        params = row.model_dump(include={"component", "fate", "reason", "parent", "strategy"}) | {"edit": row.summary}
        self._log_batch(run, metrics, params, {NOTE_TAG: self._format_note(sections, diff)})
        self.client.update_run(run, name=f"{row.number}. {row.component[:60]}: {row.fate}{self.label}")
        self._terminate_run(run, "FINISHED")

    def add_scores(self, rows: Sequence[DevelopmentScoreRow]) -> None:
        metrics = []
        for step, row in enumerate(rows, self.count_copied_rows(DevelopmentScoreRow)):
            if row.tasks:
                score, time = row.successes / row.tasks, self.started_ms + step
                metrics += [
                    Metric("development_score", score, time, step),
                    Metric("development_spend_usd", row.spend, time, step),
                    Metric("development_score_by_cents_spent", score, time, round(row.spend * 100)),  # integer steps
                ]
        self.client.log_batch(self.id, metrics)

    def add_facts(self) -> None:
        """Log the settings and initial strategy, then any winner, gate decision and released prompt."""
        state, facts = self.state, self.state.metadata
        params = dict(_flatten_settings(facts.settings, "settings"))
        params |= facts.model_dump(include={"agent", "model", "objective"})
        self._log_batch(self.id, params=params)
        self._log_strategy(self.id, facts.initial, "initial")
        if state.winner:
            self._log_strategy(self.id, state.winner, "winner")
        if state.decision:
            self._log_gate_results(state.decision)
        if state.winner and state.released:
            self._register_prompt(state.winner)

    def set_status(self, live: bool) -> None:
        """Log the spend and headline; unless `live`, upload the result files and terminate the runs."""
        state, ledger = self.state, self.state.ledger
        diff = state.diff_strategies(state.metadata.initial, state.winner) if state.winner else ""
        metrics = {"spend_usd": round(ledger.get_total_charges(), 6), "rollouts": ledger.count(RolloutRow)}
        note = self._format_note({f"Decision{self.label}": state.headline}, diff)
        tags = {NOTE_TAG: note, "released": str(state.released).lower()}
        self._log_batch(self.id, metrics, tags=tags, step=ledger.count(ChargeRow))
        if live:
            self.client.update_run(self.id, status="RUNNING")
            return
        for name in (FROZEN_FILE, SUMMARY_FILE):
            if (ledger.run_dir / name).exists():
                self.client.log_artifact(self.id, str(ledger.run_dir / name))
        running_filter = f"tags.mlflow.parentRunId = '{self.id}' AND attributes.status = 'RUNNING'"
        for child in self.client.search_runs([self.experiment], running_filter):
            self._terminate_run(child.info.run_id, "KILLED")
        self._terminate_run(self.id, "FINISHED" if self.state.finished else "KILLED")

    def _log_strategy(self, run: str, digest: str, stem: str) -> None:
        strategy = self.state.get_strategy(digest)
        self.client.log_text(run, strategy.render_text(), _get_artifact_name(strategy, stem))

    def _terminate_run(self, run: str, status: str) -> None:
        """End `run` at the time of its last rollout, which may be long before it is copied."""
        ended = self.client.get_run(run).data.tags.get(f"{TAG_PREFIX}.ended")
        self.client.set_terminated(run, status, int(ended) if ended else None)

    def _log_gate_results(self, decision: Decision) -> None:
        names = ("pairs", "both", "neither", "wins", "losses", "p_value", "gain")
        metrics = {f"gate_{name}": getattr(decision, name) for name in names}
        metrics["gate_gain_low"], metrics["gate_gain_high"] = decision.interval or (None, None)
        columns = ["task", "source", "initial succeeded", "winner succeeded", "result", "model"]
        data = [
            [p.task.task_id, p.task.source, p.initial.success, p.winner.success, p.result, self.model_kind]
            for p in self.state.gate_pairs
        ]
        # What `log_table` writes, but that would append the rows again on a second pass.
        self.client.log_dict(self.id, {"columns": columns, "data": data}, "gate.json")
        tags = {"mlflow.loggedArtifacts": json.dumps([{"path": "gate.json", "type": "table"}])}
        self._log_batch(self.id, metrics, tags=tags, step=decision.pairs)

    def _register_prompt(self, winner: str) -> None:
        name = "rsi-strategy" if self.model_kind == "live" else f"rsi-strategy-{self.model_kind}"
        versions = self.client.search_prompt_versions(name) if self.client.get_prompt(name) else []
        version = next((version for version in versions if version.tags.get("run") == self.id), None)
        if not version:
            strategy = self.state.get_strategy(winner)
            text = strategy.render_text()
            if len(text) > MAX_MODEL_REGISTRY_TAG_VALUE_LENGTH:
                text = f"Too long for the registry; see runs:/{self.id}/{_get_artifact_name(strategy, 'winner')}"
            tags = {"run": self.id, "digest": winner, "model_kind": self.model_kind, "agent": self.state.metadata.agent}
            version = self.client.register_prompt(name, text, self.state.headline + self.label, tags)
        # What `link_prompt_version_to_run` writes, but that looks for the run in the process's default store.
        link = [{"name": name, "version": str(version.version)}]
        self.client.set_tag(self.id, "mlflow.linkedPrompts", json.dumps(link))

    def _get_or_create_experiment(self, name: str, artifacts: str | None) -> str:
        existing = self.client.get_experiment_by_name(name)
        if not existing:
            return self.client.create_experiment(name, artifacts, EXPERIMENT_TAGS)
        if existing.lifecycle_stage == "deleted":  # its name stays taken
            self.client.restore_experiment(existing.experiment_id)
        return str(existing.experiment_id)

    def _get_or_create_run(self, origin: str, name: str, tags: dict[str, str], started: float | None = None) -> Run:
        if existing := self.client.search_runs([self.experiment], f"tags.`{TAG_PREFIX}.origin` = '{origin}'"):
            return existing[0]
        tags = tags | {f"{TAG_PREFIX}.origin": origin, "model_kind": self.model_kind}
        start_time = int(started * 1000) if started else None
        return self.client.create_run(self.experiment, start_time, tags, name + self.label)

    def _get_or_create_child(self, number: int, started: float | None = None) -> str:
        """Return the MLflow run id of challenger `number`, creating the child run if necessary."""
        if number not in self.children:
            tags = {"mlflow.parentRunId": self.id}
            run = self._get_or_create_run(f"{self.id}/{number}", f"{number}. unsettled", tags, started)
            self.children[number] = run.info.run_id
        return self.children[number]

    def _log_batch(
        self,
        run: str,
        metrics: Mapping[str, float | None] = {},
        params: Mapping[str, object] = {},
        tags: Mapping[str, str] = {},
        step: int = 0,
    ) -> None:
        """Log the values that are not None. MLflow deduplicates a metric that has the same time and step."""
        self.client.log_batch(
            run,
            [Metric(name, value, self.started_ms + step, step) for name, value in metrics.items() if value is not None],
            [Param(name, _truncate(str(value))) for name, value in params.items() if value is not None],
            [RunTag(name, _truncate(value)) for name, value in tags.items()],
        )

    def _format_note(self, sections: dict[str, str], diff: str) -> str:
        """Return a Markdown note. Model output goes in indented code blocks, so that it is not rendered."""
        parts = {name: textwrap.fill(_truncate(text, 1000), 90) for name, text in sections.items()} | {"Change": diff}
        blocks = [f"**{name}**\n\n{textwrap.indent(text, '    ')}" for name, text in parts.items() if text]
        if self.state.caveat:
            blocks.insert(1, f"**{self.state.caveat}**")  # the UI shows only the first lines until asked for more
        return "\n\n".join(blocks)


def _get_artifact_name(strategy: AnyStrategy, stem: str) -> str:
    """Return the strategy's file name. Markdown gets `.txt`, so that the UI does not render a model's text."""
    return f"{stem}.md.txt" if isinstance(strategy, MarkdownStrategy) else f"{stem}.yaml"


def _get_cost_keys(rollout: RolloutRow) -> set[str]:
    return {use.key for use in rollout.synthesis.stages} if rollout.synthesis else set()


def _truncate(text: str, limit: int = MAX_TAG_CHARS) -> str:
    return text if len(text) <= limit else f"{text[: limit - 40]}… (whole in the artifacts)"


def _flatten_settings(value: object, name: str) -> Iterator[tuple[str, object]]:
    """Yield (dotted name, text without credentials) for each leaf of `value` that is not None."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten_settings(inner, f"{name}.{re.sub(r'[^A-Za-z0-9_-]', '_', key)}")
    elif value is not None:
        yield name, strip_credentials(str(value))
