from types import SimpleNamespace

from rsi import api
from rsi.records.caches import LedgerStageCache
from rsi.records.ledger import LedgerWriter
from rsi.records.transcripts import read_transcripts

REPLY = {"role": "assistant", "content": "reply"}
QUESTION = {"role": "user", "content": "question"}


class FixedModel:
    kind, identity, call_count = "live", "fixed", 0

    def complete(self, request):
        self.call_count += 1
        return api.ModelResponse(message=REPLY, usage=api.TokenUsage(calls=1, output_tokens=5000, usd=1))


class EndlessAgent(api.PythonAgent):
    def write_tests(self, instructions, view, model, sandbox):
        while True:
            model.complete([QUESTION])


def test_rollout_model_records_each_message_of_a_conversation_once():
    model = api.RolloutModel(FixedModel(), 1_000_000)
    model.complete([QUESTION])
    model.complete([QUESTION, REPLY, QUESTION])
    assert model.transcript == [QUESTION, REPLY, QUESTION, REPLY]


def test_write_suite_limits_all_conversations_to_the_allowance_and_caches_the_failure(tmp_path):
    model, sandbox = FixedModel(), SimpleNamespace(prepare=lambda environment: "environment")
    inputs = api.MarkdownStrategy.parse(""), api.TaskView(instruction="Test it."), 0
    with LedgerWriter(tmp_path) as ledger:
        options = {"model": model, "sandbox": sandbox, "terms": api.Terms(allowance=100_000)}
        first, second = (
            EndlessAgent().write_suite(*inputs, **options, cache=LedgerStageCache(ledger, "")) for _ in "12"
        )
        assert len(read_transcripts(ledger, first)["agent"]) == 6
    assert (first, first.status, first.stages[0].usage.usd, model.call_count) == (second, "no_suite", 3, 3)
