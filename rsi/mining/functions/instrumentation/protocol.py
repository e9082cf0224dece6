"""The JSON messages between the host and the instrumentation."""

from collections.abc import Sequence
from typing import Any, Final, Literal, TypedDict

PASSED: Final = "p"
FAILED: Final = "f"  # an assertion
ERRORED: Final = "e"  # any other exception
TIMED_OUT: Final = "h"  # or crashed the interpreter
Outcomes = str  # one of the codes above for each check that ran

Operation = Literal["check_imports", "record_calls", "record_assertions", "record_return_values", "run_variants"]
StopCondition = Literal["end", "timeout", "failure"]
RankedItem = tuple[list[int], Any, list[int]]  # sort key, item, and the arcs taken through the function


class Request(TypedDict):
    operation: Operation
    payload: Any  # the argument of the function that `operation` names
    imports: list[str]  # modules to import before forking


class TargetFunction(TypedDict):
    """What is needed to find, call and replace a function: attributes of its FunctionDefinition."""

    path: str
    module: str
    key: str
    name: str
    qualname: str
    line_range: tuple[int, int]
    header: str
    kind: str


class ImportCheckRequest(TypedDict):
    project: str
    bodies: list[tuple[TargetFunction, str]]  # each body without whitespace


class ImportCheckResult(TypedDict):
    errors: dict[str, str]  # by module
    distributions: list[str]  # installed copies of the mined package, in any version
    vendored: list[str]  # the keys of functions whose body is in an installed package


class CallsRequest(TypedDict):
    targets: list[TargetFunction]
    groups: Sequence[Sequence[tuple[int, str]]]  # (index, code) of the snippets that share a fork


class RecordedCalls(TypedDict):
    visits: list[RankedItem]  # each item is the index of a snippet that reaches the function
    calls: list[RankedItem]  # each item is the keyword arguments of a CallCase


class AssertionsRequest(TypedDict):
    target: TargetFunction
    cases: list[dict[str, Any]]  # the fields of each CallCase
    unordered: bool  # the order of a returned sequence is unspecified


class RecordedCheck(TypedDict):
    check: str  # a case, with assertions of the reference's behaviour
    arcs: list[int]
    features: list[str]  # of the arguments
    numbers: dict[str, float]  # the numeric arguments, by name
    raised: str | None  # the name of the exception class
    raised_explicitly: bool  # by a `raise` statement of the function itself


class VariantRunRequest(TypedDict):
    target: TargetFunction
    checks: Sequence[str]
    programs: Sequence[str | None]  # sources of the function; None is the reference
    until: StopCondition
    reimport: bool  # import the package again, rather than replace the function's code object
    timeout: float  # CPU seconds for one check
