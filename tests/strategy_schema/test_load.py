import json

import pytest

from rsi.core.errors import InputError
from strategy_schema.frozen import Frozen
from strategy_schema.lesson import Lesson
from strategy_schema.load import load_frozen, load_lineage, load_strategy
from strategy_schema.presets import PRESETS
from strategy_schema.strategy import Strategy

STRATEGY = Strategy(rounds=3, lessons=[Lesson(when="é 🙂", do="one\ntwo", verify="v", scope="review")])
YAML = """\
rounds: 3
cross_execution: true
lessons:
  - when: é 🙂
    do: |
      one
      two
    verify: v
    scope: review
"""


@pytest.fixture
def frozen(tmp_path):
    names = dict.fromkeys(["initial", "winner", "prompts_digest", "model", "model_kind", "objective"], "x")
    frozen = Frozen(
        strategy=STRATEGY, simulated=True, terms={}, splits={}, gate=None, shaped_by=("fingerprint",), **names
    )
    frozen.save(tmp_path / "frozen.json")
    return frozen


@pytest.mark.parametrize(
    "text",
    [
        YAML,
        "\ufeff" + YAML.replace("\n", "\r\n"),
        "\n\n" + YAML.replace("true", "TRUE").replace("rounds: 3", "Rounds: 3.0\n"),
        YAML.replace("true", "1").replace("when", "WHEN"),
        YAML.replace("review", "Review") + "selection: SUPPORT\n",
    ],
)
def test_load_strategy_ignores_case_bom_and_line_endings(tmp_path, text):
    (tmp_path / "s.yaml").write_bytes(text.encode())
    assert load_strategy(tmp_path / "s.yaml") == STRATEGY


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rounds: 2\nRounds: 3", "line 2: 'rounds' is already given on line 1"),
        ("round: 2", "did you mean rounds?"),
        ("rounds: 1", "differential challenge needs"),
        ("rounds: [", "line 1"),
        ("", "a mapping of components"),
        ("a: " + "[" * 100_000, "limit of 20 levels"),
        ("a: &a [*a]", "expanded from aliases"),
        ("lessons:", "each lesson has `when`, `do` and `verify`"),
        ("lessons: [Check types]", "each lesson has `when`, `do` and `verify`"),
        ("based_on: improve", "based_on takes paper, improved or a frozen file"),
        ("based_on: s.yaml", "based_on takes paper, improved or a frozen file"),
    ],
    ids=range(11),
)
def test_load_strategy_names_file_and_cause_of_error(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"s\.yaml: .*{message}"):
        load_strategy(tmp_path / "s.yaml")


def test_load_frozen_accepts_bom_and_crlf(tmp_path, frozen):
    path = tmp_path / "frozen.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_frozen(path) == frozen
    assert load_strategy(path) == STRATEGY


@pytest.mark.parametrize(
    ("change", "message"),
    [({"simulated": False}, "altered"), ({"seal": None}, "altered"), ({"format_version": 99}, "version 99 is newer")],
)
def test_load_strategy_rejects_altered_or_newer_frozen_file(tmp_path, frozen, change, message):
    path = tmp_path / "frozen.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_strategy(path)


def test_load_lineage_returns_frozen_ancestor(tmp_path, frozen):
    (tmp_path / "mine.yaml").write_text("based_on: frozen.json\nrounds: 4\n")
    strategy, ancestor = load_lineage(tmp_path / "mine.yaml")
    assert (strategy.rounds, strategy.lessons, ancestor.shaped_by) == (4, STRATEGY.lessons, ("fingerprint",))


def test_load_lineage_accepts_preset_as_base(tmp_path):
    (tmp_path / "mine.yaml").write_text("based_on: Improved\nrounds: 4\n")
    assert load_lineage(tmp_path / "mine.yaml") == (PRESETS["improved"].model_copy(update={"rounds": 4}), None)
