"""A sandbox that runs each distinct job once. It changes no result as long as the programs are deterministic."""

from rsi.sandbox.protocol import JobResult, ResolvingSandbox, SandboxJob


class CachingSandbox:
    def __init__(self, sandbox: ResolvingSandbox) -> None:
        self.name = sandbox.name
        self.workers = sandbox.workers
        self.prepare = sandbox.prepare
        self.resolve = sandbox.resolve
        self.close = sandbox.close
        self._run = sandbox.run
        self._results: dict[str, JobResult] = {}

    def run(self, job: SandboxJob) -> JobResult:
        key = job.digest
        if key not in self._results:
            self._results[key] = self._run(job)
        return self._results[key]
