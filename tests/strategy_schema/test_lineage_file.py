"""Reading the lineage file."""

import pytest

from rsi.core.errors import InputError
from strategy_schema.frozen import Frozen
from strategy_schema.lineage_file import LINEAGE_FILE, load_lineage_file, save_lineage_file
from strategy_schema.markdown import MarkdownStrategy

ANCESTOR = Frozen(
    strategy=MarkdownStrategy.parse("## Tests\r\n"),
    simulated=False,
    terms={},
    splits={},
    gate=None,
    shaped_by=("aaaa",),
    spent=("bbbb",),
    **dict.fromkeys(["initial", "winner", "prompts_digest", "model", "model_kind", "objective"], "x"),
)


def test_load_lineage_file_reads_the_file_beside_the_path_or_its_symlink_target(tmp_path):
    (link := tmp_path / "CLAUDE.md").symlink_to(target := tmp_path / "docs" / "AGENTS.md")
    assert load_lineage_file(link) is None
    save_lineage_file(target.parent, ANCESTOR)
    assert load_lineage_file(target) == load_lineage_file(link) == ANCESTOR


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"aaaa"', "", "damaged: the checksum"),
        ('"spent"', '"other"', "damaged: ancestor.other"),
        ("{", "<<<<<<< HEAD\n{", "damaged"),
        ('"format_version": 1', '"format_version": 2', "format version 2 is newer"),
    ],
)
def test_load_lineage_file_names_the_file_and_its_fault(tmp_path, old, new, message):
    save_lineage_file(tmp_path, ANCESTOR)
    path = tmp_path / LINEAGE_FILE
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{LINEAGE_FILE}: {message}"):
        load_lineage_file(tmp_path / "AGENTS.md")
