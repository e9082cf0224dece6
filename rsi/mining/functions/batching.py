"""Processes functions in batches."""

from collections.abc import Callable, Sequence
from itertools import batched

from rsi.core.threads import ProgressCallback, map_in_threads
from rsi.mining.functions.instrumentation_client import InstrumentationError

BATCH_SIZE = 30  # functions: enough to amortize the start of an interpreter


def map_in_batches[T, R](
    function: Callable[[list[T]], R],
    items: Sequence[T],
    workers: int,
    progress: ProgressCallback | None = None,
    *,
    size: int = BATCH_SIZE,
    paid: bool = False,
) -> list[R]:
    """Return the result of `function` for each batch of `size` items, in order. `progress` counts items."""

    def report_progress(done: int, _: int) -> None:
        if progress:
            progress(min(done * size, len(items)), len(items))

    batches = list(map(list, batched(items, size, strict=False)))
    return map_in_threads(function, batches, workers, report_progress, paid=paid)


def bisect_on_failure[T, R](
    items: list[T], function: Callable[[list[T]], list[R]], on_failure: Callable[[T, InstrumentationError], R]
) -> list[R]:
    """Apply `function` to `items`, bisecting on InstrumentationError so that one bad item fails no other."""
    try:
        return function(items)
    except InstrumentationError as error:
        if len(items) == 1:
            return [on_failure(items[0], error)]
        middle = len(items) // 2
        first_half = bisect_on_failure(items[:middle], function, on_failure)
        return first_half + bisect_on_failure(items[middle:], function, on_failure)
