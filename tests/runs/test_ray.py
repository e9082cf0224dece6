"""A real Ray cluster of two nodes, on loopback."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from experiments.kills import read_outcomes
from rsi import api
from rsi.models.budget import Budget
from rsi.records.caches import LedgerStageCache
from rsi.records.ledger import LedgerWriter
from rsi.records.transcripts import read_transcripts
from rsi.runs.executor import RolloutRequest
from rsi.sandbox.directories import create_archive, snapshot_directory
from rsi.sandbox.protocol import Environment
from tests.runs.test_resume import wait_for_rollouts
from tests.support.cli import start_rsi, wait_for_rsi
from tests.support.external_agents import IMPROVED_INSTRUCTIONS, create_tiny_search, reply_as_model, write_script_agent
from tests.support.provider import KEY, LoopbackProvider


@pytest.fixture
def cluster(monkeypatch):
    # Ray then takes the loopback address, and does not look for a route to the outside.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    pytest.importorskip("ray")
    from ray._private import node, ray_constants
    from ray.cluster_utils import Cluster

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
    # A head's API server asks cloud metadata services where it runs, even with usage statistics off.
    monkeypatch.setattr(node.Node, "start_api_server", lambda *arguments, **options: None)
    ray_cluster = Cluster()
    options = {
        "num_cpus": 1,
        "object_store_memory": 100_000_000,
        "node_ip_address": "127.0.0.1",
        "include_dashboard": False,
    }
    ray_cluster.add_node(**options)
    second_node = ray_cluster.add_node(**options)
    yield ray_cluster, second_node
    ray_cluster.shutdown()


def test_search_on_ray_matches_the_local_run_after_a_node_is_killed(small_search, cluster, tmp_path):
    ray_cluster, second_node = cluster
    search = start_rsi(
        "search", *small_search[0], "executor=ray", f"executor.address={ray_cluster.address}", f"run_dir={tmp_path}"
    )
    try:
        wait_for_rollouts(search, tmp_path, 12)
        ray_cluster.remove_node(second_node, allow_graceful=False)
    finally:
        result = wait_for_rsi(search)
    assert result.status == 0, result.err
    assert read_outcomes(tmp_path) == read_outcomes(small_search[1])


def test_ray_executor_runs_an_external_agent_without_its_file(isolated, request, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)  # before the nodes start, so that they inherit it
    ray_cluster, _ = request.getfixturevalue("cluster")
    from rsi.runs.ray import RayExecutor

    with LoopbackProvider(reply_as_model) as provider, LedgerWriter(tmp_path / "run") as ledger:
        agent_file, budget = write_script_agent(tmp_path), Budget(10)
        overrides = [f"agent={agent_file}", f"executor.address={ray_cluster.address}"]
        settings = api.compose(api.Settings, [*create_tiny_search(tmp_path, provider.url), *overrides])
        agent_file.unlink()
        task = api.load_tasks(settings.tasks.source).tasks[0]
        rollout = RolloutRequest(task, api.MarkdownStrategy.parse(IMPROVED_INSTRUCTIONS), 0, None)
        with closing(RayExecutor(settings, [], budget)) as executor:
            result = executor.run(rollout, LedgerStageCache(ledger, task.digest))
        assert read_transcripts(ledger, result.synthesis)
    assert result.outcome.is_success("joint_success")
    assert 0 < budget.spent == pytest.approx(result.synthesis.stages[0].usage.usd)


def test_directory_cache_fetches_each_directory_once(tmp_path):
    pytest.importorskip("ray")
    from rsi.runs.ray.serialization import DirectoryCache, serialize_value

    (tmp_path / "here" / "data").mkdir(parents=True)
    (tmp_path / "here" / "data" / "blob").write_bytes(b"\x00\xff")
    (tmp_path / "there").mkdir()
    environment, snapshots, fetched = Environment(assets=snapshot_directory(tmp_path / "here")), {}, []

    def fetch(content):
        fetched.append(content)
        return create_archive((".", snapshots[content]))

    cache, payload = DirectoryCache(tmp_path / "there", fetch), serialize_value(environment, snapshots)
    restored = [cache.deserialize_value(payload) for _ in range(2)][-1]
    assert restored.assets.path.is_relative_to(tmp_path / "there")
    assert snapshot_directory(restored.assets.path).content == environment.assets.content
    assert (restored.digest, len(fetched)) == (environment.digest, 1)


def test_driver_channel_carries_pickled_requests_and_their_responses():
    cloudpickle = pytest.importorskip("ray.cloudpickle")
    from rsi.runs.ray.actor import RolloutActor, _RemoteStageCache

    actor, driver = RolloutActor(), SimpleNamespace(get_cache={7: {"key": "stage"}}.get)
    with closing(actor), ThreadPoolExecutor(1) as pool:
        response = pool.submit(_RemoteStageCache(actor._channel, 7).get, "key")
        request_id, request = cloudpickle.loads(cloudpickle.dumps(actor.wait_for_request()))
        actor.set_response(request_id, request(driver))
        assert response.result() == "stage"
