import pytest

from rsi.core.errors import InputError
from rsi.models.model_catalog import resolve_model_name
from rsi.runs.overrides import compose, list_group_choices
from rsi.runs.settings import SandboxedSettings, ScoreSettings, Settings, SynthSettings
from tests.support.yaml_aliases import UNBOUNDED_DOCUMENTS


def test_compose_returns_the_paper_settings_for_the_paper_experiment():
    settings = compose(Settings, ["+experiment=paper"])
    assert (settings.model.name, settings.objective) == ("anthropic/claude-opus-4-6", "reference_acceptance")
    assert (settings.splits.proposal, settings.splits.development, settings.splits.validation) == (500, 100, 100)
    assert (settings.tasks.source, settings.search.challengers) == ("full", None)


@pytest.mark.parametrize("group", ["experiment", "model", "tasks", "search", "gate", "sandbox", "executor"])
def test_compose_accepts_every_group_choice(group):
    composed = [compose(Settings, [f"{group}={choice}"]) for choice in list_group_choices(group)]
    assert len({settings.digest for settings in composed}) == len(composed) > 0


@pytest.mark.parametrize("path", ["../my tasks, (new)/[1]=é.jsonl", "${oc.env:HOME}", "007", "it's"])
def test_compose_keeps_paths_literal(path):
    settings = compose(Settings, [f"tasks={path}", f"run_dir={path}"])
    assert (settings.tasks.source, str(settings.run_dir)) == (path, path)
    assert settings.splits.validation == 100  # not the demo's


def test_compose_prefers_overrides_to_the_experiment():
    overrides = ["+experiment=opus", "model=openai/gpt-x:1", "splits.quotas.mbpp=3", "seed=1", "seed=2"]
    settings = compose(Settings, [*overrides, "model.prices={input:1,output:2}"])
    assert (settings.model.name, settings.model.prices.output) == ("openai/gpt-x:1", 2)
    assert (settings.splits.quotas, settings.seed) == ({"mbpp": 3}, 2)


def test_compose_loads_a_custom_experiment(tmp_path):
    (path := tmp_path / "experiment" / "custom.yaml").parent.mkdir()
    path.write_text("# @package _global_\ndefaults:\n  - override /model: sonnet\nseed: 7\n")
    settings = compose(Settings, [f"+experiment={path}"])
    assert (settings.seed, settings.model.name) == (7, resolve_model_name("sonnet"))
    for text, message in [
        ("# @package _global_\nsed: 7\n", "did you mean seed"),
        ("seed: 7\n", "@package _global_"),
        ("7", "expected a mapping"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            compose(Settings, [f"+experiment={path}"])


@pytest.mark.parametrize("start", ["---\n", "--- ", "%YAML 1.1\n---\n", "\ufeff", f"# {'a long comment ' * 50}\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_compose_reads_the_package_header_after_a_preamble(tmp_path, start, newline):
    (path := tmp_path / "experiment" / "custom.yaml").parent.mkdir()
    path.write_text(f"{start}# @package _global_\ndefaults:\n  - override /search: paper\nseed: 7\n", newline=newline)
    assert compose(Settings, [f"+experiment={path}"]) == compose(Settings, ["search=paper", "seed=7"])


@pytest.mark.parametrize("document", UNBOUNDED_DOCUMENTS)
@pytest.mark.parametrize("name", ["custom", "included"])
def test_compose_refuses_unbounded_aliases_in_any_file_of_an_experiment(tmp_path, name, document):
    (directory := tmp_path / "experiment").mkdir()
    (directory / "custom.yaml").write_text("# @package _global_\ndefaults: [included]\n")
    (directory / f"{name}.yaml").write_text(UNBOUNDED_DOCUMENTS[document])
    with pytest.raises(InputError, match=rf"{name}\.yaml: line \d+: past the limit"):
        compose(Settings, [f"+experiment={directory / 'custom.yaml'}"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("budget.uds=5", "did you mean budget.usd"),
        ("challengers=5", "did you mean search.challengers"),
        ("+experiment=opsu", "did you mean opus"),
        ("model=simulatd", "did you mean simulated"),
        ("sandbox=vm", "choose from auto, bubblewrap, docker, process"),
        ("budget.usd=-1", "budget.usd: Input should be greater than 0"),
        ("budget.usd=nan", "budget.usd"),
        ("seed=[", "seed=\\["),
        ("opus", "name=value"),
    ],
)
def test_compose_names_an_invalid_setting(override, message):
    with pytest.raises(InputError, match=message):
        compose(Settings, [override])


def test_compose_refuses_a_setting_of_another_command():
    with pytest.raises(InputError, match="not a setting of this command"):
        compose(SandboxedSettings, ["budget.usd=5"])


def test_compose_expands_tilde_in_paths(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert compose(Settings, ["run_dir=~/runs/first"]).run_dir == tmp_path / "runs" / "first"


@pytest.mark.parametrize("schema", [ScoreSettings, SynthSettings])
def test_compose_accepts_suite_seconds_but_no_source_for_score_and_synth(schema):
    assert compose(schema, ["tasks.suite_seconds=5"]).tasks.suite_seconds == 5
    for override in ("tasks=full", "tasks.source=full"):
        with pytest.raises(InputError, match="not a setting of this command"):
            compose(schema, [override])
