"""The language of a task that does not state it."""

import re
from collections import Counter

from rsi.programs.syntax import SUFFIXES

_LANGUAGES = {suffix: language for language, suffixes in SUFFIXES.items() for suffix in suffixes}
_LANGUAGES[".tsx"] = "typescript"  # it has a grammar of its own, but is the same language


def detect_patch_language(text: str) -> str:
    """Return the most common language among the file names in `text`, a script or patch."""
    counts = Counter(_LANGUAGES[s] for s in re.findall(r"\w(\.\w+)(?![\w.(])", text) if s in _LANGUAGES)
    return max(counts, key=counts.__getitem__, default="python")
