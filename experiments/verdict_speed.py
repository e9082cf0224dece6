"""Verdicts per second of the warm worker against a new container for each program, and of the general path
against Harbor's own trial. Needs Docker and bubblewrap, and Harbor's Python in RSI_HARBOR_PYTHON for the last part.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import docker

from rsi.api import SandboxSettings, Strategy, load_tasks, open_sandbox, score_suites
from rsi.core.threads import map_in_threads
from rsi.mining.download import download_sdist
from rsi.mining.functions.pipeline import MineSettings, mine_functions
from rsi.models.budget import Budget
from rsi.models.protocol import Model, ModelRequest, ModelResponse
from rsi.models.settings import ModelSettings
from rsi.models.terms import Terms
from rsi.runs.model_factory import open_model
from rsi.sandbox import job_encoding
from rsi.sandbox.directories import create_archive
from rsi.sandbox.docker.backend import DockerSandbox
from rsi.sandbox.protocol import (
    DirectorySnapshot,
    Environment,
    JobResult,
    PytestCommand,
    ResolvingSandbox,
    Sandbox,
    SandboxJob,
    Script,
    ShellCommand,
)
from rsi.scoring.score import score
from rsi.scoring.suite_io import write_suite
from rsi.synthesis.engine import Engine
from rsi.tasks.formats.harbor_writer import write_task
from rsi.tasks.suite import SUITE_DIRECTORY, SUITE_ENTRY_SCRIPT, Verdict, get_verdict
from rsi.tasks.task import Task, Verifier
from rsi.tasks.verify import run_verifier
from rsi.tasks.view import Program, TaskView

PANELS = Path(__file__).resolve().parents[2] / "shared/data/panels.jsonl.gz"
PACKAGES = {"more-itertools": "11.2.1", "boltons": "26.2.0"}
Workload = Callable[[Sandbox], object]


class RecordingSandbox:
    """Keeps each verdict's job and result, in order to compare them outside the timed part."""

    def __init__(self, sandbox: ResolvingSandbox) -> None:
        self.name, self.workers, self.sandbox = sandbox.name, sandbox.workers, sandbox
        self.verdicts: list[tuple[SandboxJob, JobResult]] = []

    def prepare(self, environment: Environment) -> str:
        return self.sandbox.prepare(environment)

    def resolve(self, project: DirectorySnapshot, extras: Sequence[str] = ()) -> tuple[str, ...]:
        return self.sandbox.resolve(project, extras)

    def close(self) -> None:
        self.sandbox.close()

    def run(self, job: SandboxJob) -> JobResult:
        if not (isinstance(job.command, PytestCommand) and SUITE_ENTRY_SCRIPT in job.suite):
            return self.sandbox.run(job)
        result = self.run_verdict_job(job)
        self.verdicts.append((job, result))
        return result

    def run_verdict_job(self, job: SandboxJob) -> JobResult:
        return self.sandbox.run(job)


class ContainerPerProgram(RecordingSandbox):
    """The baseline, at its leanest: create, copy in, run the entry script, remove. Other jobs stay on warm workers.

    An exit status is too little for the engine, so it is handed the warm run's result, and does the same work.
    """

    def __init__(self, sandbox: DockerSandbox, warm: dict[str, JobResult]) -> None:
        super().__init__(sandbox)
        self._image, self._warm, self._api = sandbox.get_image_id, warm, docker.from_env().api
        self.own: dict[str, Verdict] = {}

    def run_verdict_job(self, job: SandboxJob) -> JobResult:
        directory, key = job.environment.workdir, job.digest
        files = {name: text for name, text in job.changes.items() if text is not None}
        parts = [
            (directory, job.environment.assets or {}),
            (directory, files),
            (f"{directory}/{SUITE_DIRECTORY}", job.suite),
        ]
        container = self._api.create_container(
            self._image(job.environment),
            ["timeout", str(job.timeout), "bash", f"{SUITE_DIRECTORY}/{SUITE_ENTRY_SCRIPT}"],
            working_dir=directory,
            environment=job_encoding.REPRODUCIBILITY_VARIABLES | job_encoding.build_job_variables(job, ""),
            host_config=self._api.create_host_config(network_mode="none", mem_limit=SandboxSettings().memory_mb << 20),
        )
        try:
            self._api.put_archive(container, "/", create_archive(*parts))
            self._api.start(container)
            status = self._api.wait(container, timeout=int(job.timeout) + 60)["StatusCode"]
        finally:
            self._api.remove_container(container, force=True)
        self.own[key] = "error" if status == 124 else "fail" if status else "pass"
        return self._warm.get(key) or self.sandbox.run(job)


class CachingModel:
    """Caches the replies of the simulated model, so that the programs that it runs are not timed."""

    def __init__(self, model: Model) -> None:
        self.kind, self.identity, self._model = model.kind, model.identity, model
        self._replies: dict[str, ModelResponse] = {}

    def complete(self, request: ModelRequest) -> ModelResponse:
        key = request.digest
        if key not in self._replies:
            self._replies[key] = self._model.complete(request)
        return self._replies[key]


def time_workload(sandbox: RecordingSandbox, tasks: Sequence[Task], workload: Workload) -> float:
    """Return the seconds that `workload` takes, including worker start-up but not environment builds."""
    with closing(sandbox):
        for task in tasks:
            sandbox.prepare(task.view.environment)
        start = time.perf_counter()
        workload(sandbox)
        return time.perf_counter() - start


def compare_backends(tasks: Sequence[Task], workload: Workload, workers: int) -> dict[str, Any]:
    ours = {name: RecordingSandbox(open_sandbox(create_settings(name, workers))) for name in ("bubblewrap", "docker")}
    seconds = {name: time_workload(sandbox, tasks, workload) for name, sandbox in ours.items()}
    results = {name: {job.digest: result for job, result in sandbox.verdicts} for name, sandbox in ours.items()}
    baseline = ContainerPerProgram(DockerSandbox(create_settings("docker", workers)), results["docker"])
    seconds["container"] = time_workload(baseline, tasks, workload)
    rates = {name: len(sandbox.verdicts) / seconds[name] for name, sandbox in (ours | {"container": baseline}).items()}
    shared = {name: [key for key in jobs if key in baseline.own] for name, jobs in results.items()}
    return {
        "tasks": len(tasks),
        "verdicts": len(baseline.verdicts),
        "seconds": seconds,
        "verdicts_per_second": rates,
        "speedup": {name: rates[name] / rates["container"] for name in ours},
        "compared": {name: len(keys) for name, keys in shared.items()},
        "agreed": {name: sum(get_verdict(results[name][k]) == baseline.own[k] for k in shared[name]) for name in ours},
    }


def create_settings(backend: str, workers: int) -> SandboxSettings:
    return SandboxSettings.model_validate({"backend": backend, "workers": workers})


def measure_workloads(tasks: list[Task], helper: Sandbox, rollouts: int, directory: Path) -> dict[str, Any]:
    """Time scoring and whole rollouts, on suites that the engine writes with the simulated model."""
    model = CachingModel(open_model(ModelSettings(name="simulated"), Budget(None), tasks=tasks, sandbox=helper))

    def write_task_suite(task: Task) -> None:
        write_suite(
            directory, task.id, Engine(model, helper, Terms(pairs=1)).synthesize(Strategy(), task.view, 0).suite
        )

    def rollout(sandbox: Sandbox, task: Task) -> None:
        suite = Engine(model, sandbox, Terms()).synthesize(Strategy(), task.view, 0).suite
        score(sandbox, task, suite, until="joint_success")

    def run_rollout(sandbox: Sandbox) -> None:
        map_in_threads(partial(rollout, sandbox), tasks[:rollouts], helper.workers)

    map_in_threads(write_task_suite, tasks, helper.workers)
    results = {
        "score": compare_backends(tasks, lambda sandbox: score_suites(sandbox, tasks, directory), helper.workers)
    }
    if rollouts:
        run_rollout(helper)
        results["rollouts"] = compare_backends(tasks[:rollouts], run_rollout, helper.workers)
    return results


def measure_image_jobs(harbor: Path, trials: int, directory: Path) -> dict[str, Any]:
    """Time trials of one task in its own image against Harbor, whose clock excludes its start-up."""
    with closing(DockerSandbox(create_settings("docker", 1))) as sandbox:
        image = docker.from_env().images.get(sandbox.get_image_id(Environment())).tags[0]
        tests = "from add import add\n" + "".join(f"def test_{n}(): assert add({n}, 1) == {n + 1}\n" for n in range(5))
        script = f"# {uuid.uuid4()}, so that no earlier run's result is kept\necho 'add = lambda a, b: a + b' > add.py"
        task = Task(
            id="add",
            source="benchmark",
            view=TaskView(
                instruction="Write add(a, b) in add.py.", environment=Environment(image=image, workdir="/tmp")
            ),
            verifier=Verifier(
                command=ShellCommand(command="python3 -m pytest -q /tests"), tests={"test_add.py": tests}
            ),
            reference=Program(script=Script(text=script)),
        )
        write_task(task, directory / "tasks/add")
        (task,) = load_tasks(directory / "tasks").tasks
        sandbox.prepare(task.view.environment)
        ours, passed = [], 0
        for _ in range(trials):
            start = time.perf_counter()
            passed += run_verifier(sandbox, task, task.reference).passed
            ours.append(time.perf_counter() - start)
    command = [
        str(harbor),
        "run",
        "-y",
        "-q",
        "-n",
        "1",
        "-k",
        str(trials),
        "-a",
        "oracle",
        "-p",
        "tasks",
        "-o",
        "jobs",
    ]
    quiet = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run(command, cwd=directory, env=os.environ | quiet, stdout=sys.stderr, check=True)
    results = [json.loads(path.read_text()) for path in directory.glob("jobs/*/*/result.json")]
    spans = [datetime.fromisoformat(r["finished_at"]) - datetime.fromisoformat(r["started_at"]) for r in results]
    baseline_result = fmean(span.total_seconds() for span in spans)
    return {
        "trials": trials,
        "seconds": {"harbor": baseline_result, "first": ours[0], "later": fmean(ours[1:])},
        "speedup": {
            "first": baseline_result / ours[0],
            "later": baseline_result / fmean(ours[1:]),
            "all": baseline_result / fmean(ours),
        },
        "passed": {"ours": passed, "harbor": sum(r["verifier_result"]["rewards"]["reward"] == 1 for r in results)},
    }


def sample_tasks(path: Path, size: int) -> list[Task]:
    tasks = load_tasks(path).tasks
    return random.Random(0).sample(tasks, min(size, len(tasks)))


def run(options: argparse.Namespace, directory: Path) -> dict[str, Any]:
    panels, mined, rollouts, trials = (2, 2, 0, 2) if options.quick else (250, 40, 8, 10)
    panels, mined = options.tasks or panels, options.tasks or mined
    rollouts = rollouts if options.rollouts is None else options.rollouts
    with closing(open_sandbox(SandboxSettings(backend="bubblewrap", workers=options.workers))) as helper:
        results: dict[str, Any] = {"model": "simulated", "workers": helper.workers}
        if "panels" in options.only:
            results["panels"] = measure_workloads(
                sample_tasks(options.panels, panels), helper, rollouts, directory / "panel-suites"
            )
        if "mined" in options.only:
            for name, version in () if options.mined else PACKAGES.items():
                mine_functions(download_sdist(name, version), directory / "mined", helper, MineSettings(limit=mined))
            results["mined"] = measure_workloads(
                sample_tasks(options.mined or directory / "mined", mined), helper, rollouts, directory / "suites"
            )
    if "general" in options.only:
        python = os.environ.get("RSI_HARBOR_PYTHON")
        results["general"] = measure_image_jobs(Path(python).with_name("harbor"), trials, directory) if python else None
    return results


def main() -> None:
    parts = ("panels", "mined", "general")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--quick", action="store_true", help="two tasks of each kind, and no rollouts")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--panels", type=Path, default=PANELS)
    parser.add_argument("--mined", type=Path, help="mined tasks; by default, some are mined from two packages")
    parser.add_argument("--tasks", type=int, help="how many of each kind to score")
    parser.add_argument("--rollouts", type=int, help="how many of those also get a whole rollout")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(run(options, Path(directory)), indent=None if options.json else 2))


if __name__ == "__main__":
    main()
