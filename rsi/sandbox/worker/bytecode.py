"""The worker's side of the bytecode cache. The supervisor compiles before the job starts, so no job can poison it."""

from __future__ import annotations

import marshal
import types
import warnings
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .messages import Request


def compile_missing(request: Request, rewrite: Callable[[str], types.CodeType] | None) -> list[bytes]:
    """Compile the files in `request["uncompiled"]` and return their bytecode, which is empty for a failure."""
    for path in request["uncompiled"]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")  # the job must see a warning, so it compiles such a file itself
                if path in request["rewritten"]:
                    code = rewrite(path) if rewrite else None
                else:
                    code = compile(_get_source(request, path), path, "exec", dont_inherit=True)
                request["bytecode"][path] = marshal.dumps(code) if code else b""
        except Exception:
            request["bytecode"][path] = b""
    return [request["bytecode"][path] for path in request["uncompiled"]]


def load_code(request: Request, path: str, source: bytes) -> types.CodeType | None:
    """Return the cached code of `path`, or None if there is none or the job has modified `source`."""
    data = request["bytecode"].get(path)
    return marshal.loads(data) if data and _get_source(request, path) == source else None


def install_import_hook(request: Request) -> None:
    original: Any = SourceFileLoader.source_to_code

    def source_to_code(self: Any, data: bytes, path: str, *rest: Any, **options: Any) -> Any:
        code = None if path in request["rewritten"] else load_code(request, path, data)
        return code or original(self, data, path, *rest, **options)

    # As with the frames of the import system around it, Python leaves this one out of a SyntaxError's traceback.
    source_to_code.__code__ = source_to_code.__code__.replace(co_filename="<frozen importlib._bootstrap>")
    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]


def _get_source(request: Request, path: str) -> bytes:
    for directory, files in reversed(request["files"]):
        if isinstance(files, dict) and (source := files.get(path.removeprefix(directory + "/"))) is not None:
            return source
    raise KeyError(path)
