"""The real Harbor, as .ci/harbor provides it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.support.docker_engine import get_base_image, skip_unless_ci


@cache
def build_pytest_image():
    """A harness builds our tasks' Dockerfiles on an engine that has no network, so pip must find nothing to do."""
    base = get_base_image()
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", f"{directory}/site", "pytest"], check=True
        )
        install = "import shutil, site; shutil.copytree('/site', site.getsitepackages()[0], dirs_exist_ok=True)"
        Path(directory, "Dockerfile").write_text(f'FROM {base}\nCOPY site /site\nRUN python3 -c "{install}"\n')
        name = f"rsi-test-pytest:{os.getpid()}"
        subprocess.run(["docker", "build", "-q", "--network", "none", "-t", name, directory], check=True)
    return name


def get_harbor_python():
    get_base_image()
    return os.environ.get("RSI_HARBOR_PYTHON") or skip_unless_ci("needs Harbor: run `. .ci/harbor` first")


def run_harbor(dataset, jobs, *arguments, **variables):
    """Run Harbor and return each trial's result, with its directory, by task name."""
    harbor = Path(get_harbor_python()).with_name("harbor")
    dataset = Path(shutil.copytree(dataset, jobs.with_name(f"{jobs.name}-tasks") / dataset.name))
    for file in dataset.rglob("Dockerfile"):
        # The only base image has the distribution's Python, so a mined task's version check is removed.
        text = "".join(line for line in file.read_text().splitlines(True) if "sys.version_info" not in line)
        file.write_text(text.replace(f"FROM {get_base_image()}", f"FROM {build_pytest_image()}"))
    command = [harbor, "run", "-y", "-q", "-p", dataset, "-o", jobs, "--job-name", "job", *arguments]
    quiet = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    process = subprocess.run(command, env=os.environ | quiet | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    results = [json.loads(path.read_text()) | {"directory": path.parent} for path in jobs.glob("job/*/result.json")]
    return {result["task_name"]: result for result in results}


def get_rewards(result):
    assert result["exception_info"] is None, result["exception_info"]
    return result["verifier_result"]["rewards"]
