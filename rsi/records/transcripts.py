"""Converts transcripts to and from ledger rows. Each distinct message is stored once, under its digest."""

from collections import Counter

from rsi.core.errors import InputError
from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import Message
from rsi.records.reader import LedgerReader
from rsi.records.schema import MessageRow, TranscriptRow
from rsi.tasks.agent_result import StageResult, Synthesis
from rsi.tasks.transcript import TranscriptMessage

MESSAGE_KEY_LENGTH = 32  # hexadecimal digits


def build_transcript_rows(result: StageResult) -> list[MessageRow | TranscriptRow]:
    """Return the rows that store `result.transcript`, or none if it is empty."""
    messages = [
        MessageRow(key=compute_digest(message.to_chat_message())[:MESSAGE_KEY_LENGTH], **dict(message))
        for message in map(TranscriptMessage.from_chat_message, result.transcript)
    ]
    return [*messages, TranscriptRow(key=result.key, messages=tuple(row.key for row in messages))] if messages else []


def read_stage_transcript(ledger: LedgerReader, stage_key: str) -> tuple[Message, ...]:
    """Return the stage's messages. A stage that called no model, or that format 1 stored, has none."""
    transcript = ledger.get(TranscriptRow, stage_key)
    return tuple(_read_message(ledger, key) for key in transcript.messages) if transcript else ()


def read_transcripts(ledger: LedgerReader, synthesis: Synthesis) -> dict[str, tuple[Message, ...]]:
    """Return the rollout's transcripts in execution order, by a unique label such as "review, round 1 (2)"."""
    transcripts = {}
    label_counts: Counter[str] = Counter()
    for key, use in {use.key: use for use in synthesis.stages}.items():
        if messages := read_stage_transcript(ledger, key):
            label = use.stage if len(synthesis.stages) == 1 else f"{use.stage}, round {use.round}"
            label_counts[label] += 1
            transcripts[label if label_counts[label] == 1 else f"{label} ({label_counts[label]})"] = messages
    return transcripts


def _read_message(ledger: LedgerReader, key: str) -> Message:
    if (row := ledger.get(MessageRow, key)) is None:
        raise InputError(f"{ledger.path}: table {MessageRow.table} has no row with key={key}")
    return row.to_chat_message()
