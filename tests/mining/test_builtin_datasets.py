import shutil
from types import SimpleNamespace

import pytest

from rsi.core.errors import InfrastructureError, InputError
from rsi.mining import builtin_datasets
from rsi.mining.builtin_datasets import load_builtin_tasks
from rsi.mining.functions.single_file_tasks import create_single_file_candidates
from rsi.programs.python_modules import PythonModule
from rsi.sandbox.directories import write_files
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.tasks.check import check_tasks
from tests.support.sample_repository import BODY, PRICES


@pytest.fixture
def process_sandbox():
    sandbox = open_sandbox(SandboxSettings(backend="process"), trusted=True)
    yield sandbox
    sandbox.close()


def test_load_builtin_tasks_gives_equal_cached_demo_tasks_in_every_backend(
    sandbox, process_sandbox, tmp_path, monkeypatch
):
    monkeypatch.setattr(builtin_datasets, "DEMO_PACKAGES", {"inflection": builtin_datasets.FULL_PACKAGES["inflection"]})
    monkeypatch.setattr(builtin_datasets, "get_cache_directory", lambda: tmp_path / "first")
    tasks = load_builtin_tasks("demo", process_sandbox)
    assert len(tasks) >= 5 and all(len(task.invalid) >= 3 and task.provenance["examples"] for task in tasks)
    assert check_tasks(process_sandbox, tasks[:3]).problems == {}
    assert load_builtin_tasks("demo", sandbox=None) == tasks
    monkeypatch.setattr(builtin_datasets, "get_cache_directory", lambda: tmp_path / "second")
    assert load_builtin_tasks("demo", sandbox) == tasks


def test_load_builtin_tasks_resumes_after_a_failed_download(isolated, tmp_path, monkeypatch):
    downloads = []

    def download(name, version):
        downloads.append(name)
        if downloads == ["one", "two"]:
            raise InfrastructureError("cannot download")
        write_files(tmp_path / name, {f"{name}/__init__.py": BODY.format(1)})
        return shutil.make_archive(tmp_path / f"{name}-{version}", "gztar", tmp_path, name)

    monkeypatch.setattr(builtin_datasets, "FULL_PACKAGES", {"one": "1.0", "two": "1.0"})
    monkeypatch.setattr(builtin_datasets, "download_sdist", download)
    monkeypatch.setattr(builtin_datasets, "get_cache_directory", lambda: tmp_path / "cache")
    with pytest.raises(InfrastructureError):
        load_builtin_tasks("full", isolated)
    tasks = load_builtin_tasks("full", isolated)
    assert [task.id for task in tasks] == ["one/one.double", "two/two.double"]
    assert check_tasks(isolated, tasks, panel=False).problems == {}
    assert load_builtin_tasks("full", SimpleNamespace(name=isolated.name)) == tasks  # which can run no job
    assert downloads == ["one", "two", "two"]


def test_create_single_file_candidates_includes_only_dependencies_of_the_function():
    modules = [PythonModule("shop/prices.py", PRICES), PythonModule("shop/units.py", "CENTS = 100\nOTHER = 1\n")]
    (_, candidate), *_ = create_single_file_candidates({module.name: module for module in modules})
    source = candidate.function.module.source
    assert "CENTS = 100" in source and "def discounted" in source
    assert not any(word in source for word in ("OTHER", "clamp", "datetime", "units"))


def test_load_builtin_tasks_rejects_an_unknown_name_and_the_process_backend(process_sandbox):
    with pytest.raises(InputError, match="'demo' and 'full'"):
        load_builtin_tasks("huge", process_sandbox)
    with pytest.raises(InputError, match="needs a sandbox"):
        load_builtin_tasks("full", process_sandbox)
