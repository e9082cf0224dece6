"""Uses a model to write a requirement for an undocumented function, and equivalence tests that provide inputs."""

import re
from dataclasses import dataclass

from rsi.core.frozen_model import compute_digest
from rsi.mining.checkpoints import MiningCheckpointStore
from rsi.mining.functions import equivalence
from rsi.mining.functions.input_collection import record_function_calls
from rsi.mining.functions.input_domain import is_result_unspecified
from rsi.mining.functions.instrumentation.import_check import remove_whitespace
from rsi.mining.functions.instrumentation_client import InstrumentationClient
from rsi.mining.functions.prompts import TEMPLATE_DIR, render_template
from rsi.mining.functions.pytest_inlining import SnippetExtractor
from rsi.mining.functions.task_candidate import SkipReason, TaskCandidate
from rsi.models.protocol import Model, ModelRequest
from rsi.models.reply_cache import IncompleteReplyError, request_cached_text
from rsi.models.token_allowance import TOKEN_LIMITS
from rsi.programs.python_modules import PythonModule
from rsi.sandbox.protocol import JobResult, PytestCommand, SandboxJob

MAX_ATTEMPTS = 3
MIN_TESTS = 5
MAX_REFINEMENTS = 4
MAX_LOG_CHARS = 2000
MAX_CONTEXT_CHARS = 12_000  # of the module
REPEATED_FILE = "That is the same file as before."
TEST_FILE = "test_equivalence.py"
PROMPTS = [(TEMPLATE_DIR / f"{name}.jinja").read_text("utf-8") for name in ("requirement", "equivalence")]

CoverageGaps = set[tuple[int, int]]  # branches that no test takes; a line that none reaches is (line, line)


@dataclass
class LlmTestGenerator:
    model: Model
    client: InstrumentationClient
    store: MiningCheckpointStore
    candidate: TaskCandidate
    request_count: int = 0

    def extend_candidate(self) -> None:
        """Add a requirement and seeds. Raise IncompleteReplyError if it or the first tests were truncated or empty."""
        candidate, function = self.candidate, self.candidate.function
        candidate.docstring = candidate.docstring or self._generate_requirement()
        if not candidate.docstring:
            candidate.skipped = SkipReason.NO_REQUIREMENT
        elif is_result_unspecified(candidate.docstring):
            return  # no result of the model's inputs could be asserted
        elif files := self._generate_tests():
            sources = (equivalence.replace_reference_calls(function, code) for code in files)
            extractor = SnippetExtractor([PythonModule(f"test_{i}.py", code) for i, code in enumerate(sources)])
            ((_, calls),) = record_function_calls(self.client, [function], list(extractor.extract_snippets_by_file()))
            written = [case for code in files for case in equivalence.extract_comparison_cases(function, code)]
            candidate.seeds = list(dict.fromkeys(candidate.seeds + written + calls))
        elif not (candidate.seeds or candidate.indirect_cases or candidate.tests):
            candidate.skipped = SkipReason.NO_TESTS

    def _generate_requirement(self) -> str:
        """Request a prose specification that quotes no code; return "" after `MAX_ATTEMPTS` rejected replies."""
        lines = {remove_whitespace(line) for line in self.candidate.function.body_text.split("\n")}
        for _ in range(MAX_ATTEMPTS):
            text = self.candidate.attempt = self._request_reply("requirement").strip()
            # Short lines, such as `return None`, are also plain English.
            if "```" in text or any(len(line) > 12 and line in remove_whitespace(text) for line in lines):
                self.candidate.log = "It gives away code. Describe the behaviour in prose."
            elif len(text.split()) < 5:
                self.candidate.log = "It is too short to implement from."
            else:
                self.candidate.attempt = self.candidate.log = ""
                return text
        return ""

    def _generate_tests(self) -> list[str]:
        """Return the accepted test files: the first, and one more for as long as branch coverage grows."""
        attempts: list[str] = []
        gaps: CoverageGaps | None = None
        while gaps is None and len(attempts) < MAX_ATTEMPTS:
            gaps = self._evaluate_reply(self._request_reply("equivalence", uncovered=[], accepted=""), attempts)
        files = [] if gaps is None else [attempts[-1]]
        while gaps and len(files) <= MAX_REFINEMENTS:
            lines = sorted({start for start, _ in gaps})
            uncovered = [self.candidate.function.module.lines[line - 1].strip() for line in lines]
            try:
                reply = self._request_reply("equivalence", uncovered=uncovered, accepted=files[-1])
            except IncompleteReplyError:
                break
            remaining = self._evaluate_reply(reply, attempts)
            if remaining is None or gaps <= remaining:
                break
            gaps &= remaining
            files.append(attempts[-1])
        return files

    def _evaluate_reply(self, reply: str, attempts: list[str]) -> CoverageGaps | None:
        """Return what the tests in `reply` leave uncovered, or None if rejected, with the cause in `candidate.log`."""
        candidate, function = self.candidate, self.candidate.function
        code = candidate.attempt = max(re.findall(r"(?ms)^```\w*\n(.*?)^```", reply), key=len, default=reply)
        repeated = remove_whitespace(code) in map(remove_whitespace, attempts)
        attempts.append(code)
        if problem := REPEATED_FILE if repeated else equivalence.find_test_weakness(function, code):
            candidate.log = problem
        elif (original := self._run_tests(code, function.text)).exit_code != 0:
            candidate.log = f"The tests must pass on the original, but:\n{original.output[-MAX_LOG_CHARS:]}"
        else:
            stub = self._run_tests(code, function.stub)
            if sum(not check.passed for check in stub.checks.values()) >= MIN_TESTS:
                candidate.log = ""
                return self._find_coverage_gaps(original)
            candidate.log = f"At least {MIN_TESTS} tests must fail on a stub, but:\n{stub.output[-MAX_LOG_CHARS:]}"
        return None

    def _run_tests(self, code: str, text: str) -> JobResult:
        """Run the test file `code` with coverage, with `text` in place of the function and the original appended."""
        path = self.candidate.function.module.path
        source = equivalence.append_reference_copy(self.candidate.function, text)
        job = SandboxJob(
            environment=self.client.environment,
            changes={**self.client.files, path: source, TEST_FILE: code},
            command=PytestCommand(arguments=("-q", "--tb=short", "-p", "no:cacheprovider", TEST_FILE)),
            coverage=(path,),
        )
        return self.client.sandbox.run(job)

    def _find_coverage_gaps(self, result: JobResult) -> CoverageGaps:
        function, coverage = self.candidate.function, result.coverage.get(self.candidate.function.module.path)
        gaps = {*coverage.missing_branches, *((line, line) for line in coverage.missing)} if coverage else set()
        return {gap for gap in gaps if function.body_start <= gap[0] <= function.last_line}

    def _request_reply(self, template: str, **values: object) -> str:
        """Return the model's reply to `template`, cached so that a resumed run pays for none twice."""
        candidate, function = self.candidate, self.candidate.function
        draw = compute_digest(self.store.inputs, function.key, self.request_count)
        self.request_count += 1
        start = max(0, len(function.module.get_line_range(1, function.last_line)) - MAX_CONTEXT_CHARS)
        context = function.module.source[start : start + MAX_CONTEXT_CHARS]
        # The templates' source is part of the reply cache's key, so their variable names are fixed.
        values |= {"function": function, "frozen": equivalence.get_reference_name(function), "draft": candidate}
        prompt = render_template(template, context=context, **values)
        max_tokens = TOKEN_LIMITS[self.model.kind].max_output
        request = ModelRequest(messages=({"role": "user", "content": prompt},), max_tokens=max_tokens, draw=draw)
        return request_cached_text(self.model, request, self.store.directory / "replies" / f"{draw}.txt")
