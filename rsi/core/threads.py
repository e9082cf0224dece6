"""A parallel map with progress reporting."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

ProgressCallback = Callable[[int, int], None]  # completed count, total count


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int,
    progress: ProgressCallback | None = None,
    *,
    paid: bool = False,
) -> list[Result]:
    """Return `function(item)` for all `items`, in order. An exception waits for running calls only if `paid`."""
    pool = ThreadPoolExecutor(workers)
    try:
        futures = [pool.submit(function, item) for item in items]
        for completed_count, future in enumerate(as_completed(futures), 1):
            future.result()
            if progress:
                progress(completed_count, len(items))
        return [future.result() for future in futures]
    except Exception:
        pool.shutdown(wait=paid, cancel_futures=True)
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C does not wait for the queue
