"""The manual's commands, links and examples."""

import importlib
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from rsi.cli import saved_overrides
from rsi.runs import overrides
from rsi.runs.settings import Settings
from strategy_schema.load import load_strategy
from tests.support.cli import parse_command
from tests.support.generated_tasks import write_tasks
from tests.support.searches import create_search_overrides

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "rsi/export/templates/release.md"])
COMMAND = re.compile(r"^(?: {4})?(?:\.venv/bin/)?(?:rsi |python -m rsi\.(?=search))(.*?)(?: +[>#].*)?$", re.M)


def find_in_pages(pattern):
    texts = {page: page.read_text().replace("\\\n", "") for page in PAGES}
    return [(page, match) for page, text in texts.items() for match in pattern.findall(text)]


class Accepted(Exception):
    pass


@pytest.mark.parametrize("line", sorted({line for _, line in find_in_pages(COMMAND) if "{{" not in line}))
def test_documented_command_parses_and_composes(line, monkeypatch):
    name, *command_line = shlex.split(line)
    parameters = parse_command(name, *command_line)
    command = importlib.import_module(f"rsi.cli.{name}")
    compose = overrides.compose

    def compose_and_stop(*arguments):
        compose(*arguments)
        raise Accepted

    for module in (command, overrides, saved_overrides):
        monkeypatch.setattr(module, "compose", compose_and_stop, raising=False)
    if parameters.get("overrides"):
        with pytest.raises(Accepted):
            command.run_command(**parameters)


def test_documented_links_resolve():
    def list_anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    def is_valid_link(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in list_anchors(target))

    links = find_in_pages(re.compile(r"\]\((?!http)([^) ]+)\)"))
    assert links
    assert [(page.name, link) for page, link in links if not is_valid_link(page, link)] == []


def test_every_setting_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    chosen_by_group = {"tasks.source", "sandbox.backend", "executor.name", "search.method", "model.name"}
    names = [
        name for name in overrides.list_setting_names(Settings) if name.count(".") == 1 and name not in chosen_by_group
    ]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name.partition('.')[2]}\b", manual)] == []


def read_code_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


def test_load_strategy_accepts_the_documented_example(tmp_path):
    (tmp_path / "mine.yaml").write_text(read_code_block("strategies.md", "yaml"))
    assert load_strategy(tmp_path / "mine.yaml").lessons[0].scope == "review"


def test_api_example_prints_its_results(isolated, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    smaller = [
        *create_search_overrides(tmp_path, tasks=20),
        "search.challengers=1",
        "splits={proposal:6,development:2,validation:5}",
    ]
    monkeypatch.setattr("rsi.api.compose", lambda schema, arguments: overrides.compose(schema, [*arguments, *smaller]))
    write_tasks(tmp_path / "new-tasks.jsonl", 2, first=100)
    exec(read_code_block("api.md", "python"), {})
    assert re.fullmatch(r"(True|False) [\d.]+\n0\.03125\n", capsys.readouterr().out)


def test_wheel_contains_conf_and_only_the_three_packages(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name for path in (tmp_path / "site").iterdir() if "dist-info" not in path.name} == {
        "rsi",
        "strategy_schema",
        "data_splits",
    }
    code = "from rsi import api; from rsi.runs.overrides import CONFIG_DIRECTORY as directory\n"
    code += "print(directory, api.compose(api.Settings, ['+experiment=opus']).name)"
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path / "site", capture_output=True, text=True)
    assert process.stdout == f"{tmp_path / 'site/rsi/conf'} opus\n", process.stderr
