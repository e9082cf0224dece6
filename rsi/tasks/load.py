"""Loading of tasks from any supported format."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error
from rsi.tasks.formats.harbor_reader import HarborTaskReader
from rsi.tasks.formats.harbor_schema import CONFIG_FILE
from rsi.tasks.formats.task_file import read_task_file
from rsi.tasks.formats.testprism_reader import DatasetReader, TestPrismTaskReader
from rsi.tasks.task import TaskSet, UnsupportedTaskError
from rsi.tasks.task_ids import TaskIdRegistry


def load_tasks(path: Path | str) -> TaskSet:
    """Load the tasks at `path`. Malformed input raises InputError; unsupported tasks are listed in `refused`."""
    path = Path(path)
    try:
        loaded = _read_task_directories(_list_task_readers(path)) if path.is_dir() else read_task_file(path)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error
    except UnsupportedTaskError as error:
        raise InputError(f"{path}: {error}") from error
    if not loaded.tasks and not loaded.refused:
        hint = "; of task files, name one, or join them into one" if path.is_dir() else ""
        raise InputError(f"{path}: holds no tasks{hint}")
    return loaded


def _list_task_readers(path: Path) -> Iterable[HarborTaskReader | TestPrismTaskReader]:
    if (path / CONFIG_FILE).exists():
        return [HarborTaskReader(path)]
    harbor_roots = sorted(config.parent for config in path.glob(f"[!.]*/{CONFIG_FILE}"))
    return map(HarborTaskReader, harbor_roots) if harbor_roots else DatasetReader(path).list_task_readers()


def _read_task_directories(readers: Iterable[HarborTaskReader | TestPrismTaskReader]) -> TaskSet:
    tasks, refused, ids = [], {}, TaskIdRegistry()
    for reader in readers:
        try:
            ids.add(reader.id, str(reader.root))
            tasks.append(reader.read())
        except UnsupportedTaskError as reason:
            refused[reader.id] = str(reason)
        except ValueError as error:
            cause = format_validation_error(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{reader.root}: {cause}") from error
    return TaskSet(tasks=tasks, refused=refused)
