"""Decides whether a function's documentation covers a generated input.

A verifier that asserts the reference's undocumented behaviour would reject valid programs. So a generated input may
have only the features that the authors' own inputs have, or that the docstring allows.
"""

import re
from collections.abc import Sequence

from rsi.mining.functions.call_cases import extract_prose
from rsi.mining.functions.instrumentation.protocol import RecordedCheck

# Features that are allowed only if the docstring mentions them, and those allowed only if it does not.
OPT_IN_FEATURES = {"empty": r"\bempty\b", "negative": r"\bnegative\b", "zero": r"\bzero\b"}
OPT_OUT_FEATURES = {
    "unsorted": r"sort|order|ascending|descending|increasing|decreasing|monoton",
    "repeats": r"uniq|distinct|duplicate|repeat|increasing|decreasing|permutation",
    "single": r"at least|two or more|pair",
}
PROHIBITION = re.compile(r"\b(must|should|not|non|never|cannot|can't|only|undefined|unspecified|assum\w+|requir\w+)\b")
PRECONDITION = re.compile(r"\b(must|should|has to|needs? to|assum\w+|requir\w+|expect\w+|only|undefined)\b")
COMMON_PRECONDITION = re.compile(
    r"positive|negative|zero|empty|sorted|(same|equal) length|integer|(>=?|least|than) ?[01]\b"
)
NUMBER_CLASS = re.compile(r"\b(even|odd|prime|coprime|power of|multiple of|divisible|square)\b")
BOUNDS = re.compile(
    r"\b(between|range|at most|at least|up to|exceed|(less|greater|larger|more) than)|\d ?(\.\.|-|to|and) ?\d|[<>]"
)
ANY_ORDER = re.compile(
    r"(any|arbitrary|no particular|unspecified|undefined) order"
    r"|order\b[^.]*\b(not (guaranteed|specified|defined|preserved)|arbitrary|unspecified|undefined)"
)
ANY_RESULT = re.compile(
    r"\b(return|yield|give|pick|choose|find)s? (any|some|one of the|an arbitrary|an? (index|position|solution))\b"
    r"|^(any|some|one of the|an arbitrary|an? (index|position|solution))\b"
    r"|\ban? (most|least|longest|shortest|largest|smallest|maximal|minimal|closest|nearest|optimal|topological)\b"
    r"|\b(any|either)( \w+){0,3} ((may|can|might) be (returned|chosen|picked)|will do|is (fine|acceptable|returned))"
    r"|\b(ties?|which( one| of)?)\b[^.]*"
    r"\b(arbitrarily|is arbitrary|unspecified|undefined|not (guaranteed|specified|defined))"
    r"|\b(arbitrar\w+|unspecified|undefined|no guarantee|not (guaranteed|specified|defined))( \w+){0,3} (ties?|which)\b"
    r"|\bties?\b[^.]*\b(any|either)\b|\b(chosen|picked|selected) arbitrarily|implementation.(defined|dependent)"
)


def is_result_unspecified(docstring: str) -> bool:
    """Return whether `docstring` allows several correct results for one input."""
    return bool(ANY_RESULT.search(extract_prose(docstring).lower()))


def is_order_unspecified(docstring: str) -> bool:
    return bool(ANY_ORDER.search(extract_prose(docstring).lower()))


def has_preconditions(docstring: str) -> bool:
    """Return whether `docstring` may require more of an input than values chosen by type alone satisfy."""
    return not all(map(COMMON_PRECONDITION.search, filter(PRECONDITION.search, _split_sentences(docstring))))


def _split_sentences(docstring: str) -> list[str]:
    return re.split(r"(?<=[.;]) ", extract_prose(docstring).lower())


class InputDomain:
    def __init__(self, docstring: str, seed_checks: Sequence[RecordedCheck]):
        """`seed_checks` are the recorded results of the inputs that the function's authors wrote."""
        self._docstring = docstring
        self._returned = [check for check in seed_checks if not check["raised"]]
        self._seed_features = {feature for check in self._returned for feature in check["features"]}
        text = extract_prose(docstring).lower()
        sentences = _split_sentences(docstring)
        self._allowed_features = {name for name, pattern in OPT_OUT_FEATURES.items() if not re.search(pattern, text)}
        for feature, pattern in OPT_IN_FEATURES.items():
            mentions = [sentence for sentence in sentences if re.search(pattern, sentence)]
            if mentions and not any(map(PROHIBITION.search, mentions)):
                self._allowed_features.add(feature)
        self._has_bounds = bool(BOUNDS.search(text))
        self._requires_number_class = any(map(NUMBER_CLASS.search, filter(PRECONDITION.search, sentences)))

    def is_result_documented(self, check: RecordedCheck) -> bool:
        """Return whether the call in `check` returned, or raised an exception that the docstring names."""
        return not check["raised"] or bool(re.search(rf"\b{check['raised']}\b", self._docstring))

    def contains_input(self, check: RecordedCheck) -> bool:
        """Return whether the arguments of `check` are in the domain, or it explicitly raises a documented error."""
        if check["raised"]:
            return check["raised_explicitly"] and self.is_result_documented(check)
        new_features = {feature.rpartition(": ")[2] for feature in set(check["features"]) - self._seed_features}
        in_range = all(self._is_in_range(name, number) for name, number in check["numbers"].items())
        return new_features <= self._allowed_features and in_range

    def _is_in_range(self, name: str, number: float) -> bool:
        """Return whether the seeds allow `number` for parameter `name`; True if numbers are unconstrained."""
        seed_values = [check["numbers"][name] for check in self._returned if name in check["numbers"]]
        if self._requires_number_class:
            return number in seed_values
        return not self._has_bounds or (bool(seed_values) and min(seed_values) <= number <= max(seed_values))
