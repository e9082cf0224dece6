"""A pytest session that the server initializes up to collection. Each fork collects and runs the tests.

Starting a session changes the whole interpreter, so a server that holds one runs nothing else.
"""

from __future__ import annotations

import contextlib
import linecache
import os
import stat
import sys
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import bytecode, filesystem, runner

if TYPE_CHECKING:
    from .messages import Request

_WARM_UP_TESTS = b"""
import pytest
@pytest.mark.parametrize("value", [1, "a", [2], {3: 4}])
def test_fails(value):
    assert value == (
        value * 2  # a statement over several lines makes pytest load the tokenizer
    )
def test_raises():
    {}["key"]
@pytest.mark.parametrize("value", range(4))
def test_passes(value):
    with pytest.raises(ValueError, match="x"):
        int("x")
    assert value == pytest.approx(value)
"""


class PreloadedPytestSession:
    def __init__(self, workdir: str, arguments: list[str]) -> None:
        import _pytest.config
        import pytest

        self.checks = runner.ResultCollector()
        os.makedirs(workdir, exist_ok=True)
        os.chdir(workdir)
        with _redirect_streams() as output:
            filesystem.write_files(workdir, {f"{arguments[-1]}/test_rsi_warm_up.py": _WARM_UP_TESTS})
            _warm_up_pytest(arguments)
            os.environ["PYTEST_VERSION"] = pytest.__version__
            self._config: Any = _pytest.config._prepareconfig(list(arguments), [self.checks])
            self._session = pytest.Session.from_config(self._config)
            self._config._do_configure()
            self._config.hook.pytest_sessionstart(session=self._session)
            self._outputs, self._captures = _detach_descriptors(output)
            filesystem.clear_directory(workdir)

    def rewrite_test(self, path: str) -> types.CodeType:
        from _pytest.assertion.rewrite import _rewrite_test

        return _rewrite_test(Path(path), self._config)[1]

    def attach_job(self, request: Request) -> None:
        """Give the session this job's output, new files to capture in, and the job's rewritten tests."""
        import _pytest.assertion.rewrite

        for descriptor in self._outputs:
            os.dup2(1, descriptor, inheritable=False)
        for descriptor in self._captures:
            with tempfile.TemporaryFile(buffering=0) as file:
                os.dup2(file.fileno(), descriptor, inheritable=False)

        def read_rewritten(source: Path, *_: object) -> types.CodeType | None:
            path = str(source)
            return bytecode.load_code(request, path, source.read_bytes()) if path in request["rewritten"] else None

        _pytest.assertion.rewrite._read_pyc = read_rewritten  # type: ignore[assignment]

    def run_tests(self, arguments: list[str]) -> tuple[int, runner.ResultCollector]:
        """Call `pytest.main(arguments)`, with the completed initialization steps replaced by no-ops."""
        import _pytest.config
        import pytest

        config, hooks, start = self._config, self._config.hook, self._config.hook.pytest_sessionstart
        prepare, create = _pytest.config._prepareconfig, vars(pytest.Session)["from_config"]

        def restore_hooks(session: object) -> None:  # a test may start a session of its own
            _pytest.config._prepareconfig, hooks.pytest_sessionstart = prepare, start
            pytest.Session.from_config = create  # type: ignore[method-assign]

        _pytest.config._prepareconfig = lambda *_, **__: config
        pytest.Session.from_config = lambda _: self._session  # type: ignore[method-assign, assignment]
        config._do_configure = lambda: None
        hooks.pytest_sessionstart = restore_hooks
        return int(pytest.main(arguments)), self.checks


def _warm_up_pytest(arguments: list[str]) -> None:
    """Run one whole session, to load and compile what pytest loads lazily."""
    path = list(sys.path)
    runner.run_new_session(arguments)
    sys.path[:] = path
    del sys.modules["test_rsi_warm_up"]
    linecache.clearcache()
    for directory in [directory for directory in sys.path_importer_cache if directory.startswith(os.getcwd())]:
        del sys.path_importer_cache[directory]


@contextlib.contextmanager
def _redirect_streams() -> Iterator[int]:
    """Redirect the standard descriptors, which pytest duplicates and which connect the server to the host."""
    saved = [os.dup(number) for number in range(3)]
    with open(os.devnull) as devnull, tempfile.TemporaryFile() as output:
        for number, file in enumerate((devnull, output, output)):
            os.dup2(file.fileno(), number)
        try:
            yield output.fileno()
        finally:
            for number, descriptor in enumerate(saved):
                os.dup2(descriptor, number)
                os.close(descriptor)


def _detach_descriptors(output: int) -> tuple[list[int], list[int]]:
    """Return pytest's duplicates of `output` and its capture files, redirected to /dev/null so no fork shares them."""
    outputs: list[int] = []
    captures: list[int] = []
    with open(os.devnull, "r+") as devnull:
        for descriptor in range(3, 64):
            with contextlib.suppress(OSError):
                status = os.fstat(descriptor)
                if descriptor != output and stat.S_ISREG(status.st_mode) and not status.st_nlink:
                    (outputs if os.path.sameopenfile(descriptor, output) else captures).append(descriptor)
                    os.dup2(devnull.fileno(), descriptor, inheritable=False)
    return outputs, captures
