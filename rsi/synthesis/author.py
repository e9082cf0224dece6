"""An agent that refines a suite and a repair until the suite fails on the initial program and passes on the repair."""

from pydantic import BaseModel

from rsi.core.frozen_model import FrozenModel
from rsi.models.token_allowance import TokenAllowance
from rsi.synthesis import tools
from rsi.synthesis.prompts import render_template
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.tool_loop import AgentConfig, StopReason, ToolLoop, ToolResult
from rsi.synthesis.workspace import Workspace
from rsi.tasks.suite import STANDARD_ENTRY, SUITE_ENTRY_SCRIPT, Suite
from rsi.tasks.suite_runner import SuiteRun
from rsi.tasks.view import INITIAL_PROGRAM, Program

MAX_EARLIER_VERSIONS = 9


class SuiteRepairPair(FrozenModel):
    suite: Suite = Suite()
    repair: Program = INITIAL_PROGRAM
    on_initial: SuiteRun | None = None
    on_repair: SuiteRun | None = None
    flaky: bool = False

    @property
    def eligible(self) -> bool:
        return self.on_initial is not None and self.on_initial.verdict == "fail" and not self.flaky

    @property
    def ready(self) -> bool:
        """Whether the suite fails on the initial program and passes on the repair."""
        return not self.problem

    @property
    def problem(self) -> str:
        """Return why the pair is not ready, or "" if it is."""
        if self.on_initial is None:
            return "there is no suite in agent-tests/."
        if self.flaky:
            return "a second run gave another result."
        if not self.eligible:
            return "the suite must fail on the initial program, and in time."
        if self.on_repair is None:
            return "there is no repair."
        return "" if self.on_repair.verdict == "pass" else "the suite must pass on your repair."

    @property
    def files(self) -> dict[str, str]:
        """The suite's files, without the default entry script."""
        return dict(sorted(self.suite.files.items() - {(SUITE_ENTRY_SCRIPT, STANDARD_ENTRY)}))

    def format_report(self, chars: int) -> str:
        initial, repair = (run.verdict if run else "not run" for run in (self.on_initial, self.on_repair))
        run = self.on_repair or self.on_initial
        failures = run.format_report(chars) if run else ""
        return render_template("trial", initial=initial, repair=repair, failures=failures, problem=self.problem)


class AuthorResult(FrozenModel):
    """An author's final pair, and the earlier suites and repairs that it ran."""

    pair: SuiteRepairPair = SuiteRepairPair()
    other_suites: tuple[Suite, ...] = ()
    other_repairs: tuple[Program, ...] = ()
    ending: StopReason = "finished"

    def describe(self) -> str:
        return f"{self.ending}; {self.pair.problem or 'the pair is ready.'}"


def _select_others[Version: (Suite, Program)](versions: list[Version], best: Version) -> list[Version]:
    return list({version.digest: version for version in versions if version != best}.values())[-MAX_EARLIER_VERSIONS:]


class SuiteAuthor:
    def __init__(self, context: StageContext, config: AgentConfig, author: int, start: AuthorResult) -> None:
        self._context = context
        self._config = config
        self._author = author
        self._start = start
        self._workspace = Workspace(context.runner, start.pair.suite, start.pair.repair, config.output_chars)
        self._pairs = [start.pair]

    def write_pair(self, allowance: TokenAllowance, prompt: str, **values: object) -> AuthorResult:
        """Run the agent on the template `prompt`, rendered with `values`."""
        values |= {"author": self._author + 1, "authors": self._context.terms.pairs, "suite": self._start.pair.files}
        loop = ToolLoop(self._context, self._config, allowance, self._author)
        stop_reason = loop.run_conversation("author_system", prompt, tools.AUTHOR_TOOLS, self._handle_call, **values)
        self._run_pair()  # the workspace counts even if the agent reached a limit before submitting
        best = self._select_best_pair()
        suites = [*self._start.other_suites, *(pair.suite for pair in self._pairs if pair.suite.is_runnable)]
        repairs = [*self._start.other_repairs, *(p.repair for p in self._pairs if p.repair != INITIAL_PROGRAM)]
        suites, repairs = _select_others(suites, best.suite), _select_others(repairs, best.repair)
        return AuthorResult(pair=best, other_suites=tuple(suites), other_repairs=tuple(repairs), ending=stop_reason)

    def _handle_call(self, call: BaseModel) -> ToolResult:
        if not isinstance(call, tools.RunTests | tools.Submit):
            return ToolResult(text=self._workspace.execute_tool(call))
        submitted = isinstance(call, tools.Submit)
        pair = self._check_flakiness(self._run_pair()) if submitted else self._run_pair()
        return ToolResult(text=pair.format_report(self._config.output_chars), finished=submitted and pair.ready)

    def _run_pair(self) -> SuiteRepairPair:
        """Run the workspace's suite on the initial program and the repair, unless both are as in the last run."""
        suite, repair, runner = self._workspace.suite, self._workspace.repair, self._context.runner
        if (suite, repair) != (self._pairs[-1].suite, self._pairs[-1].repair):
            on_initial = runner.run(suite, INITIAL_PROGRAM) if suite.is_runnable else None
            on_repair = runner.run(suite, repair) if suite.is_runnable and repair != INITIAL_PROGRAM else None
            self._pairs.append(SuiteRepairPair(suite=suite, repair=repair, on_initial=on_initial, on_repair=on_repair))
        return self._pairs[-1]

    def _check_flakiness(self, pair: SuiteRepairPair) -> SuiteRepairPair:
        """Rerun a ready `pair` and set its `flaky` field, since a flaky suite gives random verdicts."""
        if not pair.ready or pair == self._start.pair:
            return pair
        runs = (self._context.runner.run(pair.suite, program, repeat=1) for program in (INITIAL_PROGRAM, pair.repair))
        return pair.model_copy(update={"flaky": [run.verdict for run in runs] != ["fail", "pass"]})

    def _select_best_pair(self) -> SuiteRepairPair:
        """Return this stage's last ready pair, or else its last eligible pair."""
        latest_first = self._pairs[:0:-1] or self._pairs
        for pair in latest_first:
            if (confirmed := self._check_flakiness(pair)).ready:
                return confirmed
        return self._check_flakiness(next((pair for pair in latest_first if pair.eligible), latest_first[0]))
