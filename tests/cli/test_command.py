from pathlib import Path

import pytest

from tests.support.cli import parse_command, run_rsi


@pytest.mark.parametrize("index", [0, 1, 3])
@pytest.mark.parametrize("source", ["a=b.jsonl", "data/a=b.jsonl", "caf\udce9.jsonl"])
def test_parse_args_separates_overrides_from_paths(tmp_path, monkeypatch, index, source):
    monkeypatch.chdir(tmp_path)
    Path("a=b.jsonl").touch()
    arguments = [source, "--out", "seed=1\udce9"]
    arguments[index:index] = ["seed=2", "+experiment=opus"]
    parameters = parse_command("synth", *arguments)
    assert (parameters["source"], parameters["output_directory"]) == (source, Path("seed=1\udce9"))
    assert parameters["overrides"] == ["seed=2", "+experiment=opus"]


def test_parse_args_leaves_the_optional_argument_empty():
    parameters = parse_command("synth", "model=sonnet", "--repo=.", "--json")
    assert (parameters["source"], parameters["overrides"]) == (None, ["model=sonnet"])
    assert parameters["terminal"].as_json


@pytest.mark.parametrize("line", ["search --budget", "schema seed=1", "serach", "convert a --out b --to [red]"])
def test_run_cli_exits_2_and_names_an_unknown_argument(line):
    result = run_rsi(*line.split())
    assert (result.status, result.out) == (2, "")
    assert line.split()[-1] in result.err
