from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.core.errors import InputError
from rsi.records.ledger import LedgerWriter
from rsi.records.schema import RunMetadataRow
from rsi.records.summary import SUMMARY_FILE, RunSummary
from rsi.reporting.chart import ChartAxis
from rsi.reporting.html_report import write_report
from tests.support import sample_run as sample


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.words = [], set(), []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.words += data.split()


@pytest.fixture
def render_report(tmp_path):
    """Return a function that adds rows and renders the report while the ledger is open, as during a search."""
    with LedgerWriter(tmp_path) as ledger:

        def write(*rows, model_kind="simulated"):
            ledger.add(*sample.create_start_rows(model_kind), *rows)
            return ParsedPage(write_report(tmp_path))

        yield write


def test_write_report_shows_evidence_of_release(render_report):
    page = render_report(*sample.create_search_rows(), *sample.create_gate_rows())
    for expected in (
        "Released: won 8 and lost 1 of 12 pairs",
        "+58.3 points (95% interval",
        "p = 0.0195",
        "Challenger 3: add a lesson",
        "ends in B",
        "went from 4 of 10 to 7 of 10",
        "beta/task8: coverage gap",
        "def test_it()",
        "Coverage gap (no check rejects an invalid program) 9 2",
        "Joint Success (the objective) 25.0% (8.9% to 53.2%) 83.3%",
        "alpha 6 16.7%",
        "The model was simulated",
    ):
        assert expected in page.text
    assert "Challenger 1:" not in page.text
    assert page.tags.count("svg") == 5


def test_write_report_escapes_model_output_and_loads_no_resource(render_report):
    page = render_report(*sample.create_search_rows(), *sample.create_gate_rows())
    assert sample.MARKUP in page.text
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


def test_write_report_omits_label_for_live_model(render_report):
    assert (
        "simulated"
        not in render_report(*sample.create_search_rows(), *sample.create_gate_rows(), model_kind="live").text
    )


def test_write_report_keeps_initial_strategy_after_failed_gate(render_report):
    text = render_report(*sample.create_search_rows(), *sample.create_gate_rows([(True, True), (False, True)])).text
    assert "Not released" in text
    assert "The initial strategy stays in use" in text
    assert "There is no validation task on which" in text


def test_write_report_shows_no_decision_for_new_run(render_report):
    assert "No decision yet: the search has not finished" in render_report().text


def test_write_report_hides_validation_results_of_unfinished_gate(render_report):
    text = render_report(*sample.create_search_rows(), *sample.create_gate_rows()[:-1]).text
    assert "No decision yet: the gate has not finished" in text
    assert "task8" not in text


def test_write_report_shows_skipped_gate_until_search_continues(render_report, tmp_path):
    summary = RunSummary(
        **dict.fromkeys(("model", "model_kind", "objective", "initial", "winner"), ""),
        **dict.fromkeys(("challengers", "rollouts", "spend"), 0),
        run_dir=tmp_path,
        finished=True,
        stopped_because="the budget ran out",
        simulated=True,
        splits={},
        changes=(),
        gate=None,
        notes=(),
    )
    (tmp_path / SUMMARY_FILE).write_text(summary.model_dump_json())
    text = render_report().text
    assert "the gate was skipped" in text
    assert "the budget ran out" in text
    assert "No decision yet" in render_report(*sample.create_search_rows()).text


def test_write_report_omits_estimate_until_early_stopped_gate_is_completed(render_report):
    early = {"p_value": None, "gain": None, "interval": None, "stopped_early": True}
    text = render_report(*sample.create_search_rows(), *sample.create_gate_rows([(True, False)] * 2, **early)).text
    assert "gate.complete=true" in text
    assert "p =" not in text
    assert "interval" not in text

    *rows, gate = sample.create_gate_rows([(True, False)] * 3)
    assert "p = 1" in render_report(*rows, RunMetadataRow(key="gate.complete", value=gate.value)).text


def test_write_report_lists_dropped_tasks(render_report):
    broken = sample.create_task_row("alpha/broken", "validation")
    rows = [
        *sample.create_rollout_rows(sample.INITIAL, broken.task_id, "gate", True),
        *sample.create_gate_rows(dropped=(broken.task_id,)),
    ]
    text = render_report(broken, *rows).text
    assert "stayed broken: alpha/broken" in text
    assert "Of 12 validation tasks" in text


def test_write_report_names_invalid_paths(render_report, tmp_path):
    render_report()
    with pytest.raises(InputError, match="nowhere: not the directory of a run"):
        write_report(tmp_path / "nowhere")
    (tmp_path / "directory").mkdir()
    with pytest.raises(InputError, match="directory: cannot be written"):
        write_report(tmp_path, tmp_path / "directory")


@given(st.lists(st.floats(-1e6, 1e6), min_size=1))
def test_chart_axis_covers_all_values(values):
    axis = ChartAxis.from_values(values, 0, 100, 0.01)
    assert 2 <= len(axis.ticks) <= 8
    assert all(0 <= axis(value) <= 100 for value in values)


def test_write_report_flags_scores_on_partial_development_set(render_report):
    tasks = [sample.create_task_row(f"alpha/development{number}", "development") for number in range(11)]
    assert "not success rates" not in render_report(*sample.create_search_rows(), *tasks[:10]).text
    assert "not success rates" in render_report(*tasks).text


def test_write_report_pairs_a_strategy_with_itself_and_omits_the_search_in_a_comparison(tmp_path):
    metadata, *rows = sample.create_start_rows()
    comparison = {"mode": "noise", "challenger": sample.INITIAL.digest, "challenger_source": "default"}
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(RunMetadataRow(key="run", value=metadata.value | {"comparison": comparison}), *rows)
        ledger.add(RunMetadataRow(key="winner", value=sample.INITIAL.digest), sample.create_gate_rows()[-1])
        for draw in (0, 1):
            ledger.add(*sample.create_rollout_rows(sample.INITIAL, "alpha/first", "gate", draw == 0, draw=draw))
    text = ParsedPage(write_report(tmp_path)).text
    assert "tasks, the challenger changed" in text
    assert "alpha/first: coverage gap" in text
    assert not any(phrase in text for phrase in ("a release needs", "No edit was kept", "Gain against spend"))


def test_write_report_names_the_agent_and_shows_a_markdown_diff_as_text(tmp_path):
    with LedgerWriter(tmp_path) as ledger:
        sample.write_external_agent_run(ledger)
    page = ParsedPage(path := write_report(tmp_path))
    assert "agent claude_code" in page.text
    assert f"- Use pytest. +- {sample.MARKUP}" in page.text
    assert path.read_text(encoding="utf-8").count('class="added"') == 2  # in the lineage and in the whole change
    assert "script" not in page.tags
