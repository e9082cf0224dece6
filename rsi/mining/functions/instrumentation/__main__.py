"""Handles request.json, next to this package, and writes the response to the file named by the first argument."""

import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from .assertion_recorder import record_assertions
from .call_recorder import record_calls
from .fork_runner import preload_modules
from .import_check import check_imports
from .protocol import Request
from .return_values import record_return_values
from .variant_runner import run_variants

OPERATIONS: list[Any] = [check_imports, record_calls, record_assertions, record_return_values, run_variants]


def main() -> None:
    request: Request = json.loads((Path(__file__).parent.parent / "request.json").read_text(encoding="utf-8"))
    response_file = Path(sys.argv[1]).resolve()
    sys.dont_write_bytecode = False
    warnings.simplefilter("ignore")
    preload_modules(request["imports"])
    handler = next(function for function in OPERATIONS if function.__name__ == request["operation"])
    response_file.write_text(json.dumps(handler(request["payload"])))
    os._exit(0)  # an import may have left a thread running


if __name__ == "__main__":
    main()
