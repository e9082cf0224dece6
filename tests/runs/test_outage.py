"""A search whose provider fails during the gate, with a GPT model through the Responses API."""

from data_splits.register import ValidationRegister
from rsi.core import paths
from rsi.models.budget import Budget
from rsi.models.settings import ModelSettings
from rsi.runs.model_factory import open_model
from rsi.simulation.fault_injection import FaultSampler
from rsi.simulation.request_parser import parse_request
from rsi.tasks.load import load_tasks
from tests.support.cli import run_rsi
from tests.support.provider import KEY, LoopbackProvider, ProviderReply, RawResponse
from tests.support.searches import create_search_overrides


def test_search_stops_on_an_outage_in_the_gate_and_resumes_to_a_decision(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(FaultSampler, "makes_mistake", lambda sampler, panel: False)
    overrides, run_directory = create_search_overrides(tmp_path, tasks=26), tmp_path / "run"
    tasks = load_tasks(tmp_path / "tasks.jsonl").tasks
    model = open_model(ModelSettings(), Budget(None), tasks=tasks, sandbox=isolated)
    outages = {"empty reply": ProviderReply(), "status 413": RawResponse("<html>Request Entity Too Large</html>", 413)}
    outage = None

    def get_fault(request_number):
        """The gate records its tasks as spent before its first rollout."""
        return (
            outage
            if ValidationRegister(paths.get_data_directory() / "register.json").get_spent_fingerprints()
            else None
        )

    def get_answer(request):
        """A strategy without lessons writes no suite, so that the first challenger reaches the gate."""
        parsed = parse_request(request)
        if parsed and not parsed.lessons:
            return ProviderReply("I cannot help.", finish="refusal")
        return ProviderReply(calls=[(call.name, call.arguments) for call in model.complete(request).tool_calls])

    with LoopbackProvider(get_answer, faults=get_fault, thinking_tokens=4000) as provider:
        overrides += ["model=openai/gpt-6.2-sol", f"model.api_base={provider.url}", "model.retries=1", "budget.usd=200"]
        overrides += ["plan.allow_low_power=true", f"run_dir={run_directory}", "--json"]
        overrides += ["splits={proposal:16,development:4,validation:6}", "search.challengers=1"]
        for cause in outages:
            outage = outages[cause]
            stopped = run_rsi("search", *overrides)
            assert (stopped.status, cause in stopped.err) == (3, True), stopped.err
        outage, first_index = None, provider.received
        resumed = run_rsi("search", *overrides)

    assert resumed.status == 0, resumed.err
    assert (provider.rejected, provider.truncated_count) == ([], 0)
    assert {request.path for request in provider.requests} == {"/responses"}
    # Each validation rollout starts again from its first step, so nothing from the outage was cached.
    opening_count = sum(len(request.body["input"]) == 2 for request in provider.requests[first_index:])
    assert opening_count >= 2 * resumed.json["splits"]["validation"]
    assert resumed.json["gate"]["wins"] == 6
