import pytest

from rsi.core.frozen_model import compute_digest
from rsi.mining.panel.llm_candidates import SourceRegion, request_program
from rsi.mining.panel.manifest import PanelSettings
from rsi.models.messages import parse_response
from rsi.models.protocol import ModelRequest, TokenUsage
from rsi.models.reply_cache import IncompleteReplyError, request_cached_text

REQUEST = ModelRequest(messages=({"role": "user", "content": "Write it."},), max_tokens=32_000)


class FixedModel:
    kind, identity = "live", "fixed"

    def __init__(self, text, finish_reason="stop"):
        self.reply, self.requests = parse_response({"content": text}, finish_reason, TokenUsage(calls=1)), []

    def complete(self, request):
        self.requests.append(request)
        return self.reply


@pytest.mark.parametrize("reply", [("", "length"), ("Half a sent", "length"), (" \n", "stop"), ("", "content_filter")])
def test_request_cached_text_caches_only_a_complete_reply(reply, tmp_path):
    cache_file = tmp_path / "reply"
    with pytest.raises(IncompleteReplyError, match="max_tokens=32000"):
        request_cached_text(FixedModel(*reply), REQUEST, cache_file)
    assert request_cached_text(FixedModel("First."), REQUEST, cache_file) == "First."
    assert request_cached_text(FixedModel("Second."), REQUEST, cache_file) == "First."


def test_request_program_neither_writes_a_truncated_reply_nor_reads_one_that_version_1_cached(tmp_path):
    def request_sample(model):
        regions = [SourceRegion("m.py", ["pass"], (1, 1), "pass", "")]
        return request_program(model, "Set x.", regions, 0, PanelSettings(max_tokens=4096), tmp_path)

    truncated = FixedModel("```python\nx =", "length")
    with pytest.raises(IncompleteReplyError):
        request_sample(truncated)
    assert not list(tmp_path.iterdir())
    (tmp_path / compute_digest(truncated.identity, truncated.requests[0])).write_text("")
    assert request_sample(FixedModel("```python\nx = 1\n```")).changes == {"m.py": "x = 1\n"}
