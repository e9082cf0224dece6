from pathlib import Path

import pytest

from rsi.agents.external.agent_file import AgentFile, load_agent_file
from rsi.core.errors import InputError
from rsi.sandbox.protocol import AgentInstallation

PRESET_DIRECTORY = Path(__file__).parents[3] / "conf" / "agent"


@pytest.mark.parametrize("name", ["claude_code", "codex", "mini_swe_agent"])
def test_load_agent_file_reads_each_preset_and_it_survives_json(name):
    agent_file = load_agent_file(PRESET_DIRECTORY / f"{name}.yaml")
    assert agent_file.installation
    assert AgentFile.model_validate_json(agent_file.model_dump_json()) == agent_file


def test_load_agent_file_needs_only_a_command_and_reads_numbers_as_text(tmp_path):
    (tmp_path / "agent.yaml").write_bytes(b"\xef\xbb\xbfcommand: |\r\n  one\r\n  two\r\nvariables: {LEVEL: 1}\r\n")
    agent_file = load_agent_file(tmp_path / "agent.yaml")
    assert agent_file == AgentFile(command="one\ntwo\n", variables={"LEVEL": "1"})
    assert agent_file.installation is None


def test_installation_provides_tools_without_an_install_script():
    assert AgentFile(command="node", tools=("node",)).installation == AgentInstallation(script="", tools=("node",))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "not an agent file"),
        ("command: [", "not valid YAML"),
        ("command: 2027-13-45", "not valid YAML"),
        ("install: x", "command: Field required"),
        ("command: ' '", "command: "),
        ("command: x\ncomand: y", "comand: Extra inputs"),
        ("command: x\ninstructions_file: ../AGENTS.md", "not a relative path"),
        ("command: x\ninstructions_file: ~/AGENTS.md", "relative to the working directory"),
        ("command: x\ntimeout: 0", "timeout: "),
        ("command: x\nvariables: {A=B: c}", "variables.A=B"),
        ("command: x\nvariables: {OPENAI_API_KEY: c}", "rsi sets OPENAI_API_KEY"),
    ],
)
def test_load_agent_file_names_the_file_and_the_cause(tmp_path, text, expected):
    (tmp_path / "agent.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"agent\.yaml: .*{expected}"):
        load_agent_file(tmp_path / "agent.yaml")
