"""Sends batched requests to the instrumentation package, one sandbox job per request."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, cast

from rsi.mining.functions.instrumentation import protocol
from rsi.mining.functions.instrumentation.protocol import RecordedCheck, TargetFunction
from rsi.sandbox.protocol import Environment, FileChanges, Sandbox, SandboxJob, ShellCommand

PACKAGE_DIRECTORY = Path(__file__).with_name("instrumentation")
PACKAGE_FILES = {f"rsi_instrumentation/{path.name}": path.read_text("utf-8") for path in PACKAGE_DIRECTORY.glob("*.py")}
RESPONSE_FILE = "rsi-response.json"
TIMEOUT_SECONDS = 1800


class InstrumentationError(Exception):
    """The repository's code crashed or hung the instrumentation process."""


@dataclass(frozen=True)
class InstrumentationClient:
    sandbox: Sandbox
    environment: Environment
    files: FileChanges

    def check_imports(self, request: protocol.ImportCheckRequest) -> protocol.ImportCheckResult:
        return cast(protocol.ImportCheckResult, self._send("check_imports", request, []))

    def record_calls(self, request: protocol.CallsRequest) -> dict[str, protocol.RecordedCalls]:
        imports = _list_imports(request["targets"], (code for group in request["groups"] for _, code in group))
        return dict(self._send("record_calls", request, imports))

    def record_assertions(self, requests: list[protocol.AssertionsRequest]) -> list[list[RecordedCheck | None]]:
        setups = (case["setup"] for request in requests for case in request["cases"])
        return list(self._send("record_assertions", requests, _list_imports((r["target"] for r in requests), setups)))

    def record_return_values(self, requests: list[tuple[TargetFunction, list[str]]]) -> list[list[str]]:
        targets, checks = zip(*requests, strict=True)
        return list(self._send("record_return_values", requests, _list_imports(targets, chain(*checks))))

    def run_variants(self, requests: list[protocol.VariantRunRequest], hash_seed: int) -> list[list[protocol.Outcomes]]:
        imports = _list_imports((r["target"] for r in requests), chain(*(r["checks"] for r in requests)))
        return list(self._send("run_variants", requests, imports, hash_seed)) if requests else []

    def _send(self, operation: protocol.Operation, payload: object, imports: list[str], hash_seed: int = 1) -> Any:
        """Run `operation` in a new interpreter in the sandbox and return its decoded JSON response."""
        request = protocol.Request(operation=operation, payload=payload, imports=imports)
        # A new interpreter, since a fork of the warm worker would keep its hash seed.
        variables = f'PYTHONHASHSEED={hash_seed} PYTHONPATH="$TEST_DIR:$PYTHONPATH"'
        job = SandboxJob(
            environment=self.environment,
            changes=self.files,
            tests={**PACKAGE_FILES, "request.json": json.dumps(request)},
            command=ShellCommand(command=f"{variables} python3 -m rsi_instrumentation {RESPONSE_FILE}"),
            timeout=TIMEOUT_SECONDS,
            collect=(RESPONSE_FILE,),
        )
        result = self.sandbox.run(job)
        try:
            return json.loads(result.collected[RESPONSE_FILE])
        except KeyError, ValueError:
            message = f"operation {operation} ended by {result.ended} with no response\n{result.output[-2000:]}"
            raise InstrumentationError(message) from None


def _list_imports(targets: Iterable[TargetFunction], snippets: Iterable[str]) -> list[str]:
    imported = {name for code in snippets for name in re.findall(r"(?m)^(?:from|import) (\w[\w.]*)", code)}
    return sorted({target["module"] for target in targets}) + sorted(imported)
