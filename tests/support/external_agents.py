"""A scripted model for external agents on the tasks of `generated_tasks`, and a minimal agent to run against it.

    with LoopbackProvider(reply_as_model) as provider:  # with ANTHROPIC_API_KEY=KEY
        run_rsi("search", f"agent={write_script_agent(path)}", *create_tiny_search(path, provider.url))

The suite achieves Joint Success if the instructions contain LESSON, and otherwise accepts an invalid program. The
proposer adds LESSON.
"""

import re

import yaml

from tests.support.generated_tasks import write_tasks
from tests.support.provider import ProviderReply

LESSON = "Check the values on both sides of every threshold"
INITIAL_INSTRUCTIONS = "# Project notes\n\nKeep every function short and give it a descriptive name.\n"
IMPROVED_INSTRUCTIONS = f"{INITIAL_INSTRUCTIONS}\n## Testing\n\n{LESSON}.\n"

SCRIPT_AGENT_COMMAND = """python3 -I - <<'PYTHON'
import http.client, json, os, subprocess, urllib.parse

url = urllib.parse.urlsplit(os.environ["ANTHROPIC_BASE_URL"])
instructions, prompt = (open(os.environ[name]).read() for name in ("RSI_INSTRUCTIONS_FILE", "RSI_PROMPT_FILE"))
schema = {"type": "object", "properties": {"command": {"type": "string"}}}
body = {
    "model": os.environ["RSI_MODEL"],
    "max_tokens": 1000,
    "messages": [{"role": "user", "content": instructions + "\\n" + prompt}],
    "tools": [{"name": "shell", "description": "Run a command.", "input_schema": schema}],
}
connection = http.client.HTTPConnection(url.netloc)
headers = {"content-type": "application/json", "x-api-key": os.environ["ANTHROPIC_API_KEY"]}
connection.request("POST", "/v1/messages", json.dumps(body), headers)
for block in json.load(connection.getresponse())["content"]:
    if block["type"] == "tool_use":
        subprocess.run(block["input"]["command"], shell=True, check=True)
PYTHON
"""

_TASK = re.compile(r"(fare_\d+)\(distance\) is (\d+) plus (\d+) a mile, and (\d+) more beyond (\d+) miles")
# The parameter that takes the command, by the name of each agent's shell tool.
_SHELL_TOOLS = {"Bash": "command", "exec_command": "cmd", "bash": "command", "shell": "command"}


def write_script_agent(directory, **fields):
    """Write the file of a standard-library agent that makes one model call, and return its path."""
    path = directory / "script_agent.yaml"
    path.write_text(yaml.safe_dump({"command": SCRIPT_AGENT_COMMAND, **fields}))
    return path


def create_tiny_search(directory, provider_url, model="haiku"):
    """Write the inputs of the smallest search whose gate can release, and return its overrides, except `agent`."""
    (directory / "AGENTS.md").write_text(INITIAL_INSTRUCTIONS)
    return [
        f"tasks={write_tasks(directory / 'tasks.jsonl', 20)}",
        f"initial={directory / 'AGENTS.md'}",
        f"run_dir={directory / 'run'}",
        f"model={model}",
        f"model.api_base={provider_url}",
        "budget.usd=100",
        "splits={proposal:4,development:1,validation:5}",
        "search=paper",
        "search.challengers=1",
        "search.screen_size=1",
        "search.failures=1",
        "plan.allow_low_power=true",
        "sandbox=bubblewrap",
        "mlflow.enabled=false",
    ]


def reply_as_model(request):
    """Answer the proposer, or an agent through its own shell tool."""
    tool_names = {tool.name for tool in request.tools}
    if "add_lesson" in tool_names:
        lesson = {"when": "A task states a threshold", "do": LESSON, "verify": "A test fails if the comparison shifts"}
        return ProviderReply(calls=[("add_lesson", {"diagnosis": "The suites miss boundaries.", **lesson})])
    text = "\n".join(str(message.get("content")) for message in request.messages)
    shell_tool = next((name for name in _SHELL_TOOLS if name in tool_names), None)
    task = _TASK.search(text)
    if shell_tool and task and not any(message["role"] == "tool" for message in request.messages):
        command = _create_suite_command(task, has_lesson=LESSON in text)
        return ProviderReply(calls=[(shell_tool, {_SHELL_TOOLS[shell_tool]: command})])
    if shell_tool == "bash":  # mini-swe-agent ends only with this command
        return ProviderReply(calls=[("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})])
    return ProviderReply("Done.")


def _create_suite_command(task, has_lesson):
    name, (base, rate, surcharge, threshold) = task[1], map(int, task.groups()[1:])
    assertions = "".join(
        f"    assert {name}({miles}) == {base + rate * miles + surcharge * (miles > threshold)}\n"
        for miles in ((0, threshold, threshold + 1) if has_lesson else (0, 1))
    )
    source = f"from solution import {name}\n\n\ndef test_fare():\n{assertions}"
    return f"mkdir -p agent-tests && cat > agent-tests/test_fare.py <<'END'\n{source}END"
