"""The types of the messages between host and worker. The worker imports this module only for type checking."""

from typing import Literal, TypedDict


class Setup(TypedDict):
    """The first message, which configures the worker."""

    isolated: bool
    user_id: int | None  # the user to switch to
    preload: bool
    session_arguments: list[str] | None  # of the pytest session to preload
    root: str  # the prefix of every path
    workdir: str
    writable: list[str]
    owned: list[str]  # other paths to chown to `user_id`
    runner_source: str  # for jobs that need a new interpreter
    limits: dict[Literal["memory", "disk", "processes"], int]
    sample_seconds: float  # the interval between checks of `limits`
    relay: tuple[int, int] | None  # a loopback port, and the inherited socket that its connections are relayed to


class Command(TypedDict):
    """The input of runner.py. With neither `code` nor pytest `arguments`, it is a shell command."""

    code: str | None
    arguments: list[str] | None
    workdir: str
    private: str
    coverage: tuple[str, ...]


class Request(TypedDict):
    command: Command
    directories: list[str]
    files: list[tuple[str, bytes | dict[str, bytes | None]]]  # for each directory, a tar archive or file contents
    variables: dict[str, str]
    timeout: float
    collect: dict[str, str]
    keep_changes: bool
    keep_workdir: bool
    bytecode: dict[str, bytes]  # by path; the worker compiles the files that are in `uncompiled`
    uncompiled: list[str]
    rewritten: set[str]  # the test files, whose assertions pytest rewrites


class RawResult(TypedDict, total=False):
    ended: Literal["exit", "timeout", "limit", "load"]
    exit_code: int | None
    output: str
    collected: dict[str, str]
    changes: dict[str, str | None]
    checks: str  # JSON, as is `coverage`
    coverage: str


class ResponseHeader(TypedDict):
    result: RawResult
    reusable: bool
    bytecode_sizes: list[int]
