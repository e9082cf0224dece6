"""The sandbox job of one rollout: the prompt, the instructions file and the agent's variables."""

import re
import shlex
from pathlib import Path

from jinja2 import StrictUndefined, Template

from rsi.agents.external.agent_file import AgentFile
from rsi.core.errors import InputError
from rsi.models.model_catalog import get_catalog_entry
from rsi.models.settings import ModelSettings
from rsi.sandbox.protocol import GATEWAY_PORT, SandboxJob, ShellCommand
from rsi.tasks.view import INITIAL_PROGRAM, TaskView

PROMPT_SOURCE = (Path(__file__).parent / "templates" / "prompt.jinja").read_text(encoding="utf-8")
DUMMY_KEY = "rsi-gateway"
DEFAULT_CONTEXT_TOKENS = 128_000  # for a model that LiteLLM's catalog does not list
# The files and directories from which agents load instructions, rules, skills and hooks.
INSTRUCTION_PATHS = (
    *("AGENTS.md", "AGENTS.override.md", "AGENT.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "QWEN.md"),
    *(".agents", ".claude", ".codex", ".cursor", ".gemini", ".opencode", ".openhands", ".windsurf"),
    *(".clinerules", ".cursorrules", ".windsurfrules", ".mcp.json"),
    *(".github/copilot-instructions.md", ".github/instructions", ".github/skills"),
)

_PROMPT: Template = Template(PROMPT_SOURCE, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
_IS_INSTRUCTION_PATH = " -o ".join(f"-path '*/{path}'" for path in INSTRUCTION_PATHS)
# The removal runs in the sandbox, because the host cannot list the files of an image.
_LAUNCH_SCRIPT = rf"""set -e
find . -xdev -name .git -prune -o \( {_IS_INSTRUCTION_PATH} \) -prune -exec rm -rf -- {{}} +
export RSI_PROMPT_FILE=$TEST_DIR/prompt.md
mkdir -p "${{RSI_INSTRUCTIONS_FILE%/*}}"
rm -rf "$RSI_INSTRUCTIONS_FILE"
cp "$TEST_DIR/instructions.md" "$RSI_INSTRUCTIONS_FILE"
exec bash "$TEST_DIR/command.sh" < /dev/null
"""


def check_imports(instructions: str) -> None:
    """Raise InputError if `instructions` has a line `@PATH` that imports a file which the job removes."""
    for path in re.findall(r"^\ufeff?[-* ]*@(\S+)\s*$", instructions, re.MULTILINE):
        if any(f"/{removed}/" in f"/{path}/" for removed in INSTRUCTION_PATHS):
            raise InputError(
                f"the instructions import {path!r:.200}, but they replace all of a task's instruction files, so the "
                "agent would not see it; use that file as the strategy, or replace the import with its text"
            )


def render_prompt(view: TaskView) -> str:
    """Return the prompt. It states only the task and the format of a suite; all advice belongs to the strategy."""
    return _PROMPT.render(view=view)


def create_agent_job(
    agent_file: AgentFile, view: TaskView, prompt: str, instructions: str, model: ModelSettings
) -> SandboxJob:
    """Return the job that runs the agent on the initial program, with `instructions` as its only instructions file."""
    path_assignment = f'export RSI_INSTRUCTIONS_FILE="$PWD"/{shlex.quote(agent_file.instructions_file)}\n'
    gateway_url = f"http://127.0.0.1:{GATEWAY_PORT}"
    context_tokens = model.context_tokens or get_catalog_entry(model.name).get("max_input_tokens")
    variables = {
        "RSI_MODEL": model.name.rpartition("/")[2],
        "RSI_CONTEXT_TOKENS": str(context_tokens or DEFAULT_CONTEXT_TOKENS),
        "OPENAI_BASE_URL": f"{gateway_url}/v1",
        "OPENAI_API_KEY": DUMMY_KEY,
        "ANTHROPIC_BASE_URL": gateway_url,
        "ANTHROPIC_API_KEY": DUMMY_KEY,
    }
    return view.create_job(
        INITIAL_PROGRAM,
        ShellCommand(command=path_assignment + _LAUNCH_SCRIPT),
        tests={"prompt.md": prompt, "instructions.md": instructions, "command.sh": agent_file.command},
        variables=agent_file.variables | variables,
        timeout=agent_file.timeout,
        keep_changes=True,
    )
