from hypothesis import given
from hypothesis import strategies as st

from rsi.proposer.transcript_excerpt import render_transcripts
from tests.support.sample_run import TRANSCRIPT


def create_step(command, output):
    call = {"id": "call", "type": "function", "function": {"name": "bash", "arguments": command}}
    return [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": output}]


def test_render_transcripts_keeps_every_step_that_fits_but_no_prompt():
    transcripts = {"agent": [*TRANSCRIPT[:2], *create_step("ls", "a.py " * 200)], "empty": TRANSCRIPT[:2]}
    assert render_transcripts(transcripts, 10_000) == f"[stage agent]\nassistant: bash(ls)\ntool: {'a.py ' * 200}"


def test_render_transcripts_prefers_calls_failures_and_final_steps_to_successful_output():
    steps = create_step("pytest", f"{'.' * 5000}\nFAILED test_bound")
    for number in range(30):
        steps += create_step(f"cat {number}.py", f"source {number} {'x' * 5000} 0 failed")
    text = render_transcripts({"agent": [*TRANSCRIPT[:2], *steps]}, 2500)
    expected = ["bash(pytest)", "FAILED test_bound", "[messages omitted]", "bash(cat 1.py)", "source 29"]
    assert sorted(expected, key=text.index) == expected
    assert "source 0" not in text


def test_render_transcripts_keeps_the_end_of_every_stage():
    steps = [message for number in range(50) for message in create_step(f"step {number}", "error " * 100)]
    assert render_transcripts({"first": steps, "second": steps}, 1500).count("bash(step 49)") == 2


@given(
    st.dictionaries(st.text(max_size=9), st.lists(st.integers(0, 900), max_size=9), max_size=4),
    st.integers(0, 40) | st.integers(0, 5000),
)
def test_render_transcripts_never_exceeds_max_chars(output_lengths, max_chars):
    transcripts = {
        label: [message for length in lengths for message in create_step("ls", "x" * length)]
        for label, lengths in output_lengths.items()
    }
    text = render_transcripts(transcripts, max_chars)
    assert len(text) <= max_chars
    assert text or max_chars < 200 or not any(transcripts.values())
