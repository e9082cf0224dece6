"""The fields of a task that splitting uses."""

import re
import zlib
from dataclasses import dataclass
from functools import cached_property

from rsi.core.frozen_model import compute_digest


@dataclass(frozen=True)
class SplitItem:
    digest: str  # of the task's content
    name: str
    source: str
    instruction: str
    solution: str  # the part of the reference that the task is about
    group: str | None = None
    module: str | None = None
    checks: int | None = None

    @cached_property
    def tokens(self) -> tuple[list[str], list[str]]:
        """Return the lowercase tokens of the instruction and of the solution."""
        instruction, solution = (re.findall(r"\w+|[^\w\s]", text.lower()) for text in (self.instruction, self.solution))
        return instruction, solution

    @cached_property
    def shingles(self) -> tuple[set[int], ...]:
        """Return the hashed token trigrams of the instruction and of the solution. Stored sketches depend on them."""
        trigrams = (zip(words, words[1:], words[2:], strict=False) for words in self.tokens)
        return tuple({zlib.crc32(" ".join(trigram).encode()) for trigram in part} for part in trigrams)

    @cached_property
    def fingerprints(self) -> tuple[str, ...]:
        """Return digests that identify the task even if it is renamed, given a panel or mined again."""
        origins = [self.tokens, *([[self.source, self.group]] if self.group else [])]
        return tuple(compute_digest(origin)[:20] for origin in origins)
