import time
from email.utils import formatdate

import pytest

from rsi.models.provider_errors import parse_retry_after


@pytest.mark.parametrize(("value", "seconds"), [("3", 3), ("0.5", 0.5), ("-1", 0), ("soon", None), ("nan", None)])
def test_parse_retry_after_reads_seconds(value, seconds):
    assert parse_retry_after({"retry-after": value}) == seconds


def test_parse_retry_after_reads_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    assert parse_retry_after({"retry-after": formatdate(1_000_090, usegmt=True)}) == 90
