"""Detects keys and tokens in a file's content with Kingfisher. Its `Scanner` is offline; nothing is validated."""

import codecs
import re
from functools import cache
from pathlib import Path

from kingfisher_sdk import DetectionPolicy, Rules, Scanner

from rsi.core import paths

UNTRACKED = "not tracked by git"  # the other reason to withhold a file
RULES_FILE = Path(__file__).with_name("secret_rules.yaml")
# Documentation fills URLs and headers with these words, as in `postgresql://scott:tiger@host`.
PLACEHOLDER_WORDS = frozenset(
    {"pass", "passwd", "password", "pwd", "secret", "token", "key", "api", "sk", "access", "my", "your", "here"}
    | {"example", "test", "dummy", "foo", "bar", "user", "guest", "postgres", "tiger", "xxx"}
)


def detect_secret(file: Path) -> str | None:
    """Describe the line and rule of the first secret in `file`, never its value. Return None if it has none."""
    # `scan_file` would apply Kingfisher's path filters, which exempt some files by name.
    for finding in _build_scanner().scan(file.read_bytes().removeprefix(codecs.BOM_UTF8)):
        if finding.visible and not _is_placeholder(finding.secret):
            return f"line {finding.location['line']} holds a secret ({finding.rule_id})"
    return None


def _is_placeholder(value: str) -> bool:
    words = re.findall("[a-z]+", value.lower())
    return bool(words) and PLACEHOLDER_WORDS.issuperset(words) and not re.search(r"\d{4}", value)


@cache
def _build_scanner() -> Scanner:
    rules = Rules([RULES_FILE], cache_dir=paths.get_cache_directory() / "secret-rules")
    return Scanner(rules, policy=DetectionPolicy(markup_context=False))  # which would skip parts of HTML and CSS
