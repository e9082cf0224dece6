"""The jobs that install and run an external agent, in any backend."""

import json
import os
import re
import shutil
import subprocess
from functools import cache
from typing import NamedTuple

from rsi.core.errors import InputError
from rsi.sandbox import pip_jobs
from rsi.sandbox.gateway_relay import GatewayRelay
from rsi.sandbox.job_encoding import HOME_DIRECTORY, PRIVATE_DIRECTORY, TESTS_DIRECTORY
from rsi.sandbox.protocol import AgentInstallation, Environment, JobResult, SandboxJob, ShellCommand
from rsi.sandbox.settings import SandboxSettings

PREFIX = "/opt/rsi/agent"
RUNTIME_DIRECTORY = f"{PREFIX}/.rsi/runtime"  # under Docker, the agent's own Python and Node.js
LAYOUT_VERSION = 1  # of an installation; a new version invalidates the cached ones
SAMPLE_SECONDS = 0.5  # many agent jobs run at once, each with many threads to sample
_LAUNCHER_DIRECTORY = f"{PREFIX}/.rsi/launchers"
# The launchers come first on the PATH, so the pinned agent takes precedence over any other installation of it.
# Python and pip get none, so they remain the task's. A Node.js program runs on the Node.js that installed it.
_WRITE_LAUNCHERS = rf"""
mkdir -p {_LAUNCHER_DIRECTORY}
for path in {PREFIX}/bin/*; do
  [[ -f $path && -x $path && ! ${{path##*/}} =~ ^(python|pip)[0-9.]*t?$ ]] || continue
  interpreter=
  read -rn 32 first_line < "$path"
  [[ $first_line == '#!/usr/bin/env node' ]] && interpreter=$(command -v node)
  launcher={_LAUNCHER_DIRECTORY}/${{path##*/}}
  printf '#!/bin/sh\nexec %s %q "$@"\n' "$interpreter" "$path" > "$launcher" && chmod 755 "$launcher" || exit
done
"""
# The agent can read its installation, which must therefore not contain the task's reference. pip and setuptools vendor
# libraries from which tasks are mined, so they are removed. A task that has one of the other modules is refused.
_MODULE_LIST, _CONFLICT_FILE = f"{PREFIX}/.rsi/modules", f"{PRIVATE_DIRECTORY}/conflict"
_LIST_MODULES = f"""
shopt -s globstar nullglob
rm -rf {RUNTIME_DIRECTORY}/lib/python*/ensurepip {PREFIX}/**/site-packages/{{pip,setuptools,pkg_resources}}
for path in {PREFIX}/**/site-packages/{{*/__init__.py,*.py}}; do
  name=${{path##*/site-packages/}}
  [[ $name =~ ^(__init__|benchmarks|conftest|docs|examples|main|scripts|setup|tests?|tools|utils)[./] ]] || echo "$name"
done > {_MODULE_LIST}
"""
_CHECK_MODULES = f"""
[ ! -f {_MODULE_LIST} ] || while read -r name; do
  if [[ -f $name || -f src/$name || -f lib/$name ]]; then echo "$name" > {_CONFLICT_FILE}; exit 1; fi
done < {_MODULE_LIST}
"""
_SET_UP_AGENT = (
    f"export RSI_AGENT_PREFIX={PREFIX} HOME={HOME_DIRECTORY}"
    f' PATH="{_LAUNCHER_DIRECTORY}:$PATH:{PREFIX}/bin:{RUNTIME_DIRECTORY}/tools"; mkdir -p "$HOME"\n'
)
_EMPTY_SETTINGS: tuple[object, ...] = (None, "", [""], [])
_NPM_SETTING = re.compile(r"(@.+:)?registry|cafile|strict-ssl|(https-|no)?proxy")


class AgentResources(NamedTuple):
    """What an agent job has in addition to its environment."""

    installation_id: str | None
    tools: tuple[str, ...]
    relay: GatewayRelay


def list_tools(installation: AgentInstallation) -> tuple[str, ...]:
    """Return the toolchains of `installation`. npm and npx are part of the Node.js toolchain."""
    return tuple(sorted({"node" if name in ("npm", "npx") else name for name in installation.tools}))


def scale_limits(settings: SandboxSettings) -> SandboxSettings:
    """Return the limits of an agent job, which holds a multithreaded agent as well as the tests that it runs."""
    return settings.model_copy(update={"memory_mb": 2 * settings.memory_mb, "processes": 4 * settings.processes})


def create_install_job(installation: AgentInstallation, setup_command: str = "true") -> SandboxJob:
    """Return the job that runs `setup_command` and then the script, which stops at its first failing command."""
    command = f"{setup_command} && bash -e {TESTS_DIRECTORY}/install.sh || exit"
    command += f"{_WRITE_LAUNCHERS}{_LIST_MODULES}chmod -R a+rX {PREFIX}"
    return SandboxJob(
        environment=Environment(tools=list_tools(installation)),
        tests={"install.sh": installation.script},
        command=ShellCommand(command=command),
        variables=get_host_variables() | {"RSI_AGENT_PREFIX": PREFIX},
        timeout=pip_jobs.BUILD_TIMEOUT,
    )


def check_install_result(result: JobResult) -> None:
    if result.exit_code != 0:
        output = result.output if result.exit_code is None else f"{result.output}\n(exit status {result.exit_code})"
        raise pip_jobs.classify_pip_failure("the agent's install script", output)


def create_agent_job(job: SandboxJob) -> SandboxJob:
    if not isinstance(job.command, ShellCommand):
        raise TypeError(f"an agent job needs a ShellCommand, not a {type(job.command).__name__}")
    command = ShellCommand(command=_CHECK_MODULES + _SET_UP_AGENT + job.command.command)
    return job.model_copy(update={"command": command, "collect": (*job.collect, _CONFLICT_FILE)})


def check_module_conflict(result: JobResult) -> None:
    """Raise InputError if the agent was not started because its installation has one of the task's modules."""
    if module := result.collected.get(_CONFLICT_FILE):
        raise InputError(
            f"a task contains {module.strip()}, and so does the agent's installation, where the agent could read the "
            "task's reference; remove that package's tasks, or use an agent that does not depend on it"
        )


@cache
def get_host_variables() -> dict[str, str]:
    """Return the registry, proxy and certificate settings of the host's pip and npm as environment variables."""
    settings: dict[str, object] = {"audit": False, "fund": False, "update-notifier": False}
    if shutil.which("npm"):
        command = ["npm", "config", "list", "--json"]
        listing = subprocess.run(command, capture_output=True, text=True, cwd="/", start_new_session=True)
        host_settings = json.loads(listing.stdout) if listing.returncode == 0 else {}
        settings |= {name: value for name, value in host_settings.items() if _NPM_SETTING.fullmatch(name)}
    variables = {
        f"npm_config_{name}": value if isinstance(value, str) else json.dumps(value)
        for name, value in settings.items()
        if value not in _EMPTY_SETTINGS
    }
    if certificates := os.environ.get("NODE_EXTRA_CA_CERTS"):
        variables["NODE_EXTRA_CA_CERTS"] = certificates
    return pip_jobs.get_host_pip_variables() | variables
