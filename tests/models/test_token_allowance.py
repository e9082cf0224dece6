from hypothesis import given
from hypothesis import strategies as st

from rsi.models.messages import parse_response
from rsi.models.protocol import ModelResponse, TokenUsage
from rsi.models.token_allowance import TokenAllowance, count_weighted_tokens


class MaxOutputModel:
    """Counts four characters to a token, and uses all of `max_tokens`."""

    kind = "simulated"

    def complete(self, request):
        input_tokens = sum(len(message["content"]) for message in request.messages) // 4
        message = {"role": "assistant", "content": "word" * request.max_tokens}
        return ModelResponse(
            message=message, usage=TokenUsage(calls=1, input_tokens=input_tokens, output_tokens=request.max_tokens)
        )


def test_count_weighted_tokens_discounts_the_repeated_prefix_regardless_of_cache_hits():
    first = TokenUsage(input_tokens=1000, output_tokens=100)
    missed = TokenUsage(input_tokens=1300, output_tokens=20)
    hit = TokenUsage(input_tokens=1300, cache_read_tokens=1000, output_tokens=20)
    assert count_weighted_tokens([first, missed]) == count_weighted_tokens([first, hit]) == 1500 + (100 + 300 + 100)


@given(cap=st.integers(0, 200_000), result_length=st.integers(0, 20_000))
def test_complete_keeps_a_conversation_within_the_cap(cap, result_length):
    allowance = TokenAllowance(MaxOutputModel(), cap)
    messages = [{"role": "user", "content": "Begin."}]
    while reply := allowance.complete(messages, (), ""):
        messages += [reply.message, {"role": "tool", "content": "x" * result_length}]
    assert count_weighted_tokens(allowance.calls) <= cap
    assert allowance.calls or cap < 1000


class ReasoningModel:
    """Gets each reply back as input, though its message holds no reasoning."""

    kind = "live"

    def __init__(self, output_tokens):
        self.output_tokens, self.limits = output_tokens, []

    def complete(self, request):
        self.limits.append(request.max_tokens)
        input_tokens = 1 + self.output_tokens * (len(request.messages) // 2)
        usage = TokenUsage(
            calls=1, input_tokens=input_tokens, output_tokens=min(self.output_tokens, request.max_tokens)
        )
        return parse_response({"content": "Done."}, "stop", usage)


@given(cap=st.integers(0, 600_000), output_tokens=st.integers(2500, 20_000))
def test_complete_sends_no_limit_below_a_full_reply_and_is_last_call_warns_first(cap, output_tokens):
    model = ReasoningModel(output_tokens)
    allowance, messages, warnings = TokenAllowance(model, cap), [{"role": "user", "content": "Begin."}], []
    while reply := allowance.complete(messages, (), ""):
        messages += [reply.message, {"role": "user", "content": "Continue."}]
        warnings.append(allowance.is_last_call(messages, ()))
    assert all(8192 <= limit <= 32_000 for limit in model.limits)
    assert all(limit >= output_tokens for limit in model.limits[1:])
    assert count_weighted_tokens(allowance.calls) <= cap
    assert all(warnings[-2:])
