"""Dockerfile instructions that the Docker sandbox and written tasks share."""

import json
from collections.abc import Sequence

from rsi.sandbox.toolchains import NODE_VERSION

NODE_IMAGE = f"node:{NODE_VERSION}-trixie-slim"
# The tools whose Debian package has another name.
_DEBIAN_PACKAGES = {"cc": "gcc", "go": "golang-go", "tsc": "node-typescript"}
_DEBIAN_PACKAGES |= dict.fromkeys(("java", "javac"), "default-jdk-headless")
_INSTALL = '{ apt-get update && apt-get install -y --no-install-recommends -- "$1"; }'
_CHECK_PYTHON = """\
import sys
actual = "%d.%d" % sys.version_info[:2]
if actual != sys.argv[1]:
    sys.exit("it needs Python %s, but the base image %s has Python %s" % (sys.argv[1], sys.argv[2], actual))
"""


def format_run(*arguments: str) -> str:
    """Return a RUN instruction in JSON form, where no shell parses `arguments`."""
    return f"RUN {json.dumps(arguments)}"


def build_python_check(version: str, base_image: str) -> list[str]:
    """Return a command that fails unless python3 has the major.minor `version`."""
    return ["python3", "-c", _CHECK_PYTHON, version, base_image]


def build_npm_steps() -> list[str]:
    """Return the steps that add npm and npx to an image that has Node.js."""
    npm = "/usr/local/lib/node_modules/npm"
    links = [format_run("ln", "-sf", f"{npm}/bin/{name}-cli.js", f"/usr/local/bin/{name}") for name in ("npm", "npx")]
    return [f"COPY --from={NODE_IMAGE} {npm} {npm}", *links]


def build_tool_steps(tools: Sequence[str]) -> list[str]:
    """Return the steps that install missing `tools` from Debian; Node.js, older in Debian, comes from its image."""
    steps = []
    for tool in sorted(tools):
        if tool == "node":
            steps.append(f"COPY --from={NODE_IMAGE} /usr/local/bin/node /usr/local/bin/node")
            steps.append(format_run("sh", "-c", f'"$0" --version || {_INSTALL}', tool, "libatomic1"))
        else:
            package = _DEBIAN_PACKAGES.get(tool, tool)
            steps.append(format_run("sh", "-c", f'command -v "$0" || {_INSTALL}', tool, package))
    return steps
