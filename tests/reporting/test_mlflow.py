import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from rsi.core.errors import InputError
from rsi.records.ledger import LedgerWriter
from rsi.reporting.mlflow.dashboard import serve_dashboard
from rsi.reporting.mlflow.sync_process import MlflowSyncProcess, resolve_tracking_uri, sync_run
from rsi.reporting.mlflow.tracking_store import OFFLINE_VARIABLES, create_store
from tests.support import sample_run as sample
from tests.support.cli import run_rsi, start_rsi, wait_for_rsi
from tests.support.docker_engine import skip_unless_ci

os.environ.update(OFFLINE_VARIABLES)  # before MLflow is imported


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    create_store(f"sqlite:///{path}")
    return path


@pytest.fixture
def uri(empty_store, tmp_path):
    return f"sqlite:///{shutil.copy(empty_store, tmp_path)}"


@pytest.fixture
def ledger(tmp_path):
    with LedgerWriter(tmp_path / "run") as opened:
        opened.add(*sample.create_start_rows(), *sample.create_search_rows())
        yield opened


class MlflowContents:
    """Reads the sample run back from MLflow."""

    def __init__(self, uri):
        from mlflow import MlflowClient

        self.client = MlflowClient(uri, registry_uri=uri)
        self.experiment = self.client.get_experiment_by_name("rsi (simulated)").experiment_id
        *self.children, self.search = sorted(self.client.search_runs([self.experiment]), key=lambda r: r.info.run_name)

    def get_traces(self, run):
        return self.client.search_traces(locations=[self.experiment], run_id=run.info.run_id)

    def get_metric_history(self, metric):
        return [(point.step, point.value) for point in self.client.get_metric_history(self.search.info.run_id, metric)]

    def read_artifact(self, run, name):
        return Path(run.info.artifact_uri.removeprefix("file://"), name).read_text(encoding="utf-8")


def sync_ledger(ledger, uri, live=False):
    from rsi.reporting.mlflow.sync import MlflowSynchronizer

    MlflowSynchronizer(uri).sync_ledger(ledger, live=live)


def assert_run_is_synced(uri, spend):
    contents = MlflowContents(uri)
    search, (loser, _invalid, winner) = contents.search, contents.children
    assert (search.info.run_name, search.info.status) == ("sample (simulated)", "FINISHED")
    assert contents.get_metric_history("development_score_by_cents_spent") == [(4, 0.4), (8, 0.7)]
    assert [value for _, value in contents.get_metric_history("gate_wins")] == [8]
    assert search.data.params["settings.budget.usd"] == "5"
    assert [row[4] for row in json.loads(contents.read_artifact(search, "gate.json"))["data"]].count("win") == 8

    assert [child.data.params["fate"] for child in contents.children] == ["dropped", "invalid", "kept"]
    assert {child.data.tags["mlflow.parentRunId"] for child in contents.children} == {search.info.run_id}
    assert {run.data.tags["model_kind"] for run in [search, *contents.children]} == {"simulated"}
    assert winner.info.end_time - winner.info.start_time == 2500
    assert loser.data.params["strategy"] != winner.data.params["strategy"]
    for child, strategy in ((loser, sample.LOSER), (winner, sample.WINNER)):
        assert strategy.lessons[0].do in contents.read_artifact(child, "edit.json")
    assert "ends in B" in contents.read_artifact(winner, "strategy.diff.txt")

    traces = contents.get_traces(search)
    assert len(traces) == 27
    assert sum(trace.info.cost["total_cost"] for trace in traces) == pytest.approx(spend)
    [trace] = contents.get_traces(winner)
    names = ["screen rollout", "branch0, round 1 (reused)", "review, round 1", "model call 1", "model call 2"]
    assert [span.name for span in trace.data.spans] == names

    [version] = contents.client.search_prompt_versions("rsi-strategy-simulated")
    assert version.tags["digest"] == sample.WINNER.digest
    assert "ends in B" in version.template


def test_sync_ledger_is_idempotent_after_failure_of_any_write(ledger, uri, monkeypatch):
    from mlflow import MlflowClient
    from mlflow.tracing.client import TracingClient

    def fail_once(owner, name):
        original = getattr(owner, name)

        def failing(*arguments, **options):
            setattr(owner, name, original)
            original(*arguments, **options)
            raise ConnectionError

        monkeypatch.setattr(owner, name, failing)

    def sync_with_failures(*faults):
        for owner, name in faults:
            fail_once(owner, name)
        for _ in faults:
            with pytest.raises(ConnectionError):
                sync_ledger(ledger, uri, live=True)
        sync_ledger(ledger, uri, live=True)

    writes = ("create_run", "link_traces_to_run", "log_batch", "set_tag", "set_terminated")
    sync_with_failures((TracingClient, "log_spans"), *((MlflowClient, name) for name in writes))
    assert MlflowContents(uri).search.info.status == "RUNNING"
    ledger.add(*sample.create_gate_rows())
    sync_with_failures((MlflowClient, "log_dict"), (MlflowClient, "register_prompt"))
    sync_ledger(ledger, uri)
    assert_run_is_synced(uri, ledger.get_total_charges())


def test_sync_ledger_registers_no_prompt_for_stopped_run_or_failed_gate(ledger, uri):
    ledger.add(*sample.create_rollout_rows(sample.LOSER, "alpha/first", "screen", True, challenger=4, draw=1))
    sync_ledger(ledger, uri)
    contents = MlflowContents(uri)
    assert contents.search.info.status == contents.children[-1].info.status == "KILLED"
    ledger.add(*sample.create_gate_rows([(True, False)]))
    sync_ledger(ledger, uri)
    assert MlflowContents(uri).search.data.tags["released"] == "false"
    assert not contents.client.search_prompts()


def test_sync_process_tolerates_unreachable_server_and_sync_run_catches_up(ledger, uri, capfd):
    capfd.readouterr()
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with MlflowSyncProcess(
            ledger.run_dir, f"http://user:hunter2@127.0.0.1:{unused_socket.getsockname()[1]}"
        ) as sync_process:
            ledger.add(*sample.create_gate_rows())
    assert "is behind" in sync_process.sync_error
    assert "rsi mirror" in sync_process.sync_error
    assert "hunter2" not in sync_process.sync_error

    (ledger.run_dir / "frozen.json").write_text("{}")
    sync_run(ledger.run_dir, uri)
    assert capfd.readouterr() == ("", "")
    assert_run_is_synced(uri, ledger.get_total_charges())
    assert MlflowContents(uri).read_artifact(MlflowContents(uri).search, "frozen.json") == "{}"


def test_sync_process_kills_worker_on_keyboard_interrupt(ledger):
    with pytest.raises(KeyboardInterrupt), MlflowSyncProcess(ledger.run_dir) as sync_process:
        raise KeyboardInterrupt
    assert "interrupted" in sync_process.sync_error
    assert sync_process._process.returncode is not None


def test_sync_worker_exits_when_search_is_killed(ledger):
    with MlflowSyncProcess(ledger.run_dir) as sync_process:
        sync_process._process.stdin.close()  # all that the worker sees of a kill
        assert sync_process._process.wait(60) == 1
        sync_process._process.stdin = None


def test_sync_process_stops_waiting_after_timeout(ledger):
    with MlflowSyncProcess(ledger.run_dir, timeout_seconds=0.01) as sync_process:
        pass
    assert "did not finish" in sync_process.sync_error


@pytest.mark.parametrize("address", ["file:///srv/mlruns", "file:mlruns", "./mlruns", "mlruns"])
def test_resolve_tracking_uri_rejects_file_store(address, monkeypatch):
    with pytest.raises(InputError, match="`file:` store"):
        resolve_tracking_uri(address)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    with pytest.raises(InputError, match=r"MLFLOW_TRACKING_URI.*`file:` store"):
        resolve_tracking_uri()


@pytest.mark.parametrize("address", ["localhost:5000", "sqlite://", "sqlite:///:memory:", "htp://localhost"])
def test_resolve_tracking_uri_rejects_unsupported_scheme(address):
    with pytest.raises(InputError, match="neither a server nor a database"):
        resolve_tracking_uri(address)


def test_resolve_tracking_uri_defaults_to_data_directory_without_importing_mlflow():
    script = (
        "import sys, rsi.reporting.mlflow.sync_process as m; print(m.resolve_tracking_uri(), 'mlflow' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == f"sqlite:///{os.environ['RSI_HOME']}/mlflow/mlflow.db False\n"


def test_serve_dashboard_rejects_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="choose another"):
        serve_dashboard(busy.getsockname()[1])


def test_mirror_and_dashboard_commands_copy_and_serve_a_run(ledger, uri):
    ledger.add(*sample.create_gate_rows())
    store = f"mlflow.tracking_uri={uri}"
    for _ in range(2):
        assert run_rsi("mirror", ledger.run_dir, store, "--json").json == {"run": str(ledger.run_dir)}
    assert_run_is_synced(uri, ledger.get_total_charges())
    assert run_rsi("mirror", ledger.run_dir / "absent", store).status == 2

    server = start_rsi("dashboard", "--port", 0, store, "--json")
    try:
        address = json.loads(server.stdout.readline())["address"]
        assert address.startswith("http://127.0.0.1:")
        query = f"{address}/api/2.0/mlflow/runs/get?run_id={MlflowContents(uri).search.info.run_id}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(query, timeout=120) as output:
            assert json.load(output)["run"]["info"]["run_name"] == "sample (simulated)"
    finally:
        server.send_signal(signal.SIGINT)
        result = wait_for_rsi(server)
    assert result.status == 0


@contextmanager
def start_dashboard(uri):
    script = (
        "import sys; from rsi.reporting.mlflow.dashboard import serve_dashboard as serve; serve(0, sys.argv[1], print)"
    )
    with subprocess.Popen([sys.executable, "-uc", script, uri], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def test_serve_dashboard_renders_run_in_browser(ledger, uri):
    from playwright.sync_api import expect, sync_playwright

    if not shutil.which("chromium"):
        skip_unless_ci("needs chromium")

    ledger.add(*sample.create_gate_rows())
    expect.set_options(timeout=90_000)
    with start_dashboard(uri) as address, sync_playwright() as playwright:
        assert address.startswith("http://127.0.0.1:")
        sync_ledger(ledger, address)  # through the server, as to a team's
        assert_run_is_synced(uri, ledger.get_total_charges())
        contents = MlflowContents(uri)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(90_000)
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())

        assert page.request.get(f"{address}/ajax-api/3.0/mlflow/assistant/providers").status == 404
        page.goto(f"{address}/#/experiments/{contents.experiment}/runs/{contents.search.info.run_id}")
        expect(page.get_by_text("Released: won 8 and lost 1")).to_be_visible()
        expect(page.get_by_text("The model was simulated")).to_be_attached()
        page.get_by_role("link", name="3. lessons: kept (simulated)").click()
        expect(page.locator("pre", has_text=sample.MARKUP).first).to_be_attached()
        page.get_by_role("tab", name="Traces").click()
        expect(page.get_by_text("alpha/first").first).to_be_visible()
    assert [url for url in requested if not url.startswith((address, "blob:")) or "pixel.png" in url] == []


def test_sync_ledger_copies_the_agent_its_markdown_and_the_messages_of_each_call(tmp_path, uri):
    with LedgerWriter(tmp_path / "run") as ledger:
        sample.write_external_agent_run(ledger)
        sync_ledger(ledger, uri)
    contents = MlflowContents(uri)
    assert contents.search.data.params["agent"] == "claude_code"
    assert contents.read_artifact(contents.search, "winner.md.txt") == sample.MARKDOWN_WINNER.render_text()
    assert contents.read_artifact(contents.children[0], "strategy.diff.txt").endswith(f"\n+- {sample.MARKUP}\n")
    _root, _stage, first, second = contents.get_traces(contents.search)[0].data.spans
    assert [message["role"] for message in first.inputs["messages"]] == ["system", "user"]
    assert first.outputs["messages"][0]["tool_calls"] == [sample.TOOL_CALL]
    assert [message["content"] for message in second.inputs["messages"] + second.outputs["messages"]] == [
        sample.TRANSCRIPT[3]["content"],
        f"````\n{sample.TRANSCRIPT[4]['content']}\n````",
    ]
