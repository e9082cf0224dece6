import sqlite3
from contextlib import closing

import pytest

from rsi.core.errors import InputError
from rsi.records.caches import LedgerStageCache
from rsi.records.ledger import LedgerWriter, query
from rsi.records.schema import MessageRow
from rsi.records.transcripts import read_stage_transcript, read_transcripts
from rsi.tasks.agent_result import StageResult, StageUse, Synthesis
from rsi.tasks.suite import Suite
from tests.support.sample_run import CALL_USAGE, TRANSCRIPT


@pytest.fixture
def ledger(tmp_path):
    with LedgerWriter(tmp_path) as opened:
        yield opened


def put_stage(ledger, key, transcript, stage="review"):
    LedgerStageCache(ledger, "task").put(StageResult(key=key, stage=stage, round=1, output=1, transcript=transcript))
    return StageUse(key=key, stage=stage, round=1, usage=CALL_USAGE)


def create_synthesis(*stages):
    return Synthesis(suite=Suite(), status="no_suite", stages=stages)


def test_put_stores_each_distinct_message_once_and_keeps_repeats_in_order(ledger):
    put_stage(ledger, "first", TRANSCRIPT)
    put_stage(ledger, "second", TRANSCRIPT * 2)
    assert read_stage_transcript(ledger, "second") == TRANSCRIPT * 2
    rows = query(ledger.run_dir, "SELECT content FROM messages ORDER BY position").rows
    assert rows == [(message["content"],) for message in TRANSCRIPT]


def test_put_omits_provider_fields_and_image_data(ledger):
    parts = [{"type": "text", "text": "half \ud83d"}, {"type": "image_url", "image_url": {"url": "data:AAAA"}}]
    reply = {"role": "assistant", "content": "Yes.", "thinking_blocks": [{"signature": "AAAA"}], "tool_calls": None}
    put_stage(ledger, "key", ({"role": "user", "content": parts, "cache_control": {}}, reply))
    assert read_stage_transcript(ledger, "key") == (
        {"role": "user", "content": "half ?\n[image_url]"},
        {"role": "assistant", "content": "Yes."},
    )


def test_get_reads_no_transcript_and_read_stage_transcript_reports_a_missing_message(ledger):
    put_stage(ledger, "key", TRANSCRIPT)
    with closing(sqlite3.connect(ledger.path, autocommit=True)) as db:
        db.execute(f"DELETE FROM {MessageRow.table} WHERE position = 1")
    assert LedgerStageCache(ledger, "task").get("key") == StageResult(key="key", stage="review", round=1, output=1)
    with pytest.raises(InputError, match="table messages has no row"):
        read_stage_transcript(ledger, "key")


def test_read_transcripts_returns_unique_labels_and_skips_stages_without_messages(ledger):
    first, second = put_stage(ledger, "a", TRANSCRIPT), put_stage(ledger, "b", TRANSCRIPT[:3])
    synthesis = create_synthesis(first, put_stage(ledger, "c", (), "cross"), second, first)
    assert read_transcripts(ledger, synthesis) == {"review, round 1": TRANSCRIPT, "review, round 1 (2)": TRANSCRIPT[:3]}
    assert read_transcripts(ledger, create_synthesis(put_stage(ledger, "d", TRANSCRIPT, "agent"))) == {
        "agent": TRANSCRIPT
    }
