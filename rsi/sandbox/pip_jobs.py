"""The jobs that run pip. Only they have network access, and they are sandboxed because builds run third-party code."""

import ast
import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rsi.core.errors import EnvironmentSetupError, InfrastructureError
from rsi.sandbox.protocol import DirectorySnapshot, Environment, JobResult, SandboxJob, ShellCommand
from rsi.sandbox.worker_client import TRACEBACKS_SOURCE

# The warm worker uses pytest internals, so these are the tested releases.
BASE_REQUIREMENTS = ("pytest>=9.0,<9.3", "coverage>=7.13,<8")
PREFIX = "/opt/rsi/python"
BUILD_TIMEOUT = 3600
BUILD_SCALE = 8  # a build may use this many times a job's memory and disk
# In site-packages, these files make every interpreter of the environment load worker/tracebacks.py.
SITE_FILES = {"_rsi_tracebacks.py": TRACEBACKS_SOURCE, "_rsi_tracebacks.pth": "import _rsi_tracebacks\n"}
_INSTALL_SITE_FILES = f"""\
import compileall, pathlib, sysconfig
for name, text in {SITE_FILES!r}.items():
    path = pathlib.Path(sysconfig.get_path("purelib"), name)
    path.write_text(text, encoding="utf-8")
    compileall.compile_file(path, quiet=1)
"""
# $PIP is a command line, in which a path may be quoted. Expanding it bare would keep the quotes.
_PIP = 'eval "set -- $PIP" && "$@"'
_INHERITED_VARIABLE = re.compile(r"(?i)(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE")
_INDEX_SETTING = re.compile(
    r"(?:global|install|:env:)\.((?:extra-)?index-url|no-index|find-links|trusted-host|(?:client-)?cert|proxy"
    r"|(?:default-)?timeout|retries)=(.*)"
)
_TRANSIENT_ERROR = re.compile(
    r"(?i)Retrying \(Retry|no space left on device|Could not fetch URL|ReadTimeoutError|error 5\d\d|dial tcp"
    r"|Temporary failure (in name resolution|resolving)|toomanyrequests"
    r"|npm error code (ECONN|ETIMEDOUT|EAI_AGAIN|E5\d\d|E429)"
)


def create_install_job(environment: Environment) -> SandboxJob:
    """Return the job that installs into the empty virtual environment first on the PATH. $PIP starts pip."""
    for requirement in environment.requirements + environment.without:
        if requirement.startswith("-"):
            raise EnvironmentSetupError(f"{requirement!r} is an option of pip, not a requirement")
    requires_pytest = any(map(_is_pytest, environment.requirements))
    steps = [f"{_PIP} install --quiet {shlex.join([*BASE_REQUIREMENTS[requires_pytest:], *environment.requirements])}"]
    if environment.without:
        steps.append(f"{_PIP} uninstall --quiet --yes {shlex.join(environment.without)}")
    steps += [f"{_PIP} freeze > installed.txt", shlex.join(["python", "-c", _INSTALL_SITE_FILES])]
    return _create_pip_job(Environment(python=environment.python), " && ".join(steps), "installed.txt")


def create_resolve_job(project: DirectorySnapshot, extras: Sequence[str]) -> SandboxJob:
    target = shlex.quote(f".[{','.join(extras)}]" if extras else ".")
    command = f"{_PIP} install --quiet --dry-run --ignore-installed --report /tmp/report.json {target}"
    # A copy of a project often lacks the git history from which its version would come.
    command = f"export SETUPTOOLS_SCM_PRETEND_VERSION=999 PDM_BUILD_SCM_VERSION=999 && {command}"
    return _create_pip_job(Environment(assets=project), command, "/tmp/report.json")


def get_output_file(result: JobResult) -> str:
    """Return the text of the file that a successful pip job wrote."""
    if result.exit_code == 0 and result.collected:
        return next(iter(result.collected.values()))
    raise classify_pip_failure("pip", result.output)


def classify_pip_failure(step: str, output: str) -> Exception:
    """Return the error for `output`. A network or disk failure is an InfrastructureError, so no task is dropped."""
    reason = re.sub(r"://[^/\s]+@", "://", output).strip()[-1500:] or "it timed out"
    error_type = InfrastructureError if _TRANSIENT_ERROR.search(output) else EnvironmentSetupError
    return error_type(f"{step} failed: {reason}")


def parse_pinned_requirements(result: JobResult) -> tuple[str, ...]:
    pins = []
    for item in json.loads(get_output_file(result))["install"]:
        name, version, origin = item["metadata"]["name"], item["metadata"]["version"], item["download_info"]
        if "dir_info" in origin:  # the project itself
            continue
        if vcs := origin.get("vcs_info"):
            pins.append(f"{name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}")
        else:
            pins.append(f"{name} @ {origin['url']}" if item["is_direct"] else f"{name}=={version}")
    return tuple(sorted(pins, key=str.lower))


@cache
def get_host_pip_variables() -> dict[str, str]:
    """Return the host pip's index, proxy and certificate settings as environment variables."""
    listing = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    variables = {name: value for name, value in os.environ.items() if _INHERITED_VARIABLE.fullmatch(name)}
    for line in sorted(listing.splitlines(), key=lambda line: line.startswith(":env:")):
        if setting := _INDEX_SETTING.fullmatch(line):
            variables["PIP_" + setting[1].upper().replace("-", "_")] = ast.literal_eval(setting[2])
    return variables | {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_NO_CACHE_DIR": "1"}


def list_referenced_paths(variables: dict[str, str]) -> list[Path]:
    """Return the host's files and directories that the settings in `variables` refer to."""
    words = {unquote(word.removeprefix("file://")) for word in " ".join(variables.values()).split()}
    # An index on disk links to distributions that lie beside it.
    words |= {str(Path(w).parent / name) for w in words if Path(w).name == "simple" for name in ("files", "packages")}
    return sorted(Path(word) for word in words if word.startswith("/") and Path(word).exists())


def _is_pytest(requirement: str) -> bool:
    with contextlib.suppress(InvalidRequirement):  # pip also accepts paths and URLs, and reports what is invalid
        return canonicalize_name(Requirement(requirement).name) == "pytest"
    return False


def _create_pip_job(environment: Environment, command: str, output_path: str) -> SandboxJob:
    shell = ShellCommand(command=command)
    return SandboxJob(environment=environment, command=shell, timeout=BUILD_TIMEOUT, collect=(output_path,))
