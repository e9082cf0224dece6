"""`rsi synth --repo` on a change to two files of a real package: the installed cachetools."""

import json
import shutil
import subprocess
from pathlib import Path

import cachetools
import pytest

from rsi.runs.repository_snapshot import create_snapshot
from rsi.sandbox.directories import read_files, write_files
from rsi.simulation.request_parser import parse_request
from tests.support.cli import run_rsi
from tests.support.credentials import GITHUB_TOKEN, make_private_key
from tests.support.provider import KEY, LoopbackProvider, ProviderReply
from tests.support.sample_tasks import CLAMP, write_records

INSTRUCTION = "Add cachetools.keys.foldedkey(text), a key that ignores letter case, and export it from cachetools."
TESTS = """\
import cachetools


def test_letter_case_is_ignored():
    calls = []
    look_up = cachetools.cached({}, key=cachetools.foldedkey)(calls.append)
    look_up("Key"), look_up("KEY"), look_up("other")
    assert calls == ["Key", "other"]
"""
CHANGE = """
printf '\\ndef foldedkey(text):\\n    return hashkey(text.casefold())\\n' >> src/cachetools/keys.py
echo 'from .keys import foldedkey' >> src/cachetools/__init__.py
"""


def reply_as_agent(request):
    parsed = parse_request(request)
    if parsed.stage == "review":
        return ProviderReply(calls=[("submit_review", {"findings": []})])
    if not parsed.stage.startswith("branch"):
        return ProviderReply(calls=[("submit", {})])
    if parsed.step == 0:
        command = "ls -A; cat .env .envrc ignored.txt outside *.py *.yml notes; tail -n 3 src/cachetools/keys.py"
        return ProviderReply(calls=[("run", {"command": command})])
    write = ("write_file", {"path": "agent-tests/test_folded.py", "content": TESTS})
    return ProviderReply(calls=[write, ("run", {"command": CHANGE}), ("submit", {})])


def run_shell(repo, command):
    return subprocess.run(command, shell=True, cwd=repo, check=True, capture_output=True, text=True).stdout


def read_contents(repo):
    return {path: path.read_bytes() for path in repo.rglob("*") if path.is_file() and "agent-tests" not in path.parts}


@pytest.fixture
def repo(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    repo = tmp_path / "repo"
    shutil.copytree(Path(cachetools.__file__).parent, repo / "src/cachetools", ignore=shutil.ignore_patterns("*.pyc"))
    (repo / ".gitignore").write_text("ignored.txt\n")
    write_files(repo, {"deploy.py": f"connect({GITHUB_TOKEN!r})", "notes": make_private_key()})
    run_shell(repo, "git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm first")
    for secret in (".env", ".envrc", "ignored.txt", "secrets.py", "database.yml", "../outside"):
        (repo / secret).write_text("not-for-the-provider")
    (repo / "outside").symlink_to(tmp_path / "outside")
    (tmp_path / "change.md").write_text(f"{INSTRUCTION} ({tmp_path.parent.name}, {tmp_path.stat().st_mtime_ns})")
    return repo


def run_synth(repo, provider, *arguments):
    inputs = ["--repo", repo, "--instruction", repo.parent / "change.md", "--strategy", "paper", "--json"]
    return run_rsi("synth", *inputs, "model=sonnet", f"model.api_base={provider.url}", "sandbox=bubblewrap", *arguments)


def test_synth_writes_only_tests_and_sends_no_secret(repo):
    before = read_contents(repo)
    with LoopbackProvider(reply_as_agent) as provider:
        assert "budget.usd=" in run_synth(repo, provider).err
        report = run_synth(repo, provider, "budget.usd=5").json
        repeated = run_synth(repo, provider, "budget.usd=5")
        assert repeated.json == report | {"spend": 0}
        again = run_synth(repo, provider, "budget.usd=5", "seed=1", "--out", repo.parent / "again").json
    assert 0 < again["spend"] < 1.5 * report["spend"]  # a new attempt is not charged for the first
    assert report["folder"] == str(repo / "agent-tests")
    assert read_contents(repo) == before
    assert "test_letter_case_is_ignored" in "".join(path.read_text() for path in repo.glob("agent-tests/**/*.py"))
    sent = str([request.body for request in provider.requests])
    assert "No such file" in sent  # the output of the agent's `cat`
    assert not [text for text in ("not-for-the-provider", GITHUB_TOKEN, "PRIVATE KEY") if text in sent]
    assert report["withheld"].keys() == {
        ".env",
        ".envrc",
        "secrets.py",
        "database.yml",
        "outside",
        "deploy.py",
        "notes",
    }
    assert all(f"  {path}: {reason}" in repeated.err for path, reason in report["withheld"].items())


def test_synth_exits_1_with_the_cause_if_the_suite_never_passed(repo):
    def reply_with_broken_import(request):
        calls = json.dumps(reply_as_agent(request).calls).replace("import cachetools", "import missing_dependency")
        return ProviderReply(calls=json.loads(calls))

    with LoopbackProvider(reply_with_broken_import) as provider:
        result = run_synth(repo, provider, "budget.usd=5", "terms.pairs=1")
    assert (result.status, (repo / "agent-tests").exists()) == (1, False)
    assert "No module named 'missing_dependency'" in result.err
    assert "Wrote" not in result.err
    assert list(Path(json.loads(result.out)["unverified_suite"]).glob("test_*.py"))


def test_synth_exits_1_without_a_suite(repo):
    tasks = write_records(repo.parent / "tasks.jsonl", CLAMP)
    with LoopbackProvider(lambda request: ProviderReply(calls=[("submit", {})])) as provider:
        settings = ["model=sonnet", f"model.api_base={provider.url}", "budget.usd=5", "terms.pairs=1"]
        on_repo = run_synth(repo, provider, *settings)
        on_tasks = run_rsi("synth", tasks, "--out", repo.parent / "suites", "sandbox=bubblewrap", *settings)
    assert (on_repo.status, on_tasks.status) == (1, 1)
    assert "No suite was found" in on_repo.err
    assert "no suite: " in on_tasks.out


def test_synth_hides_and_then_tests_a_change_after_base(repo):
    run_shell(repo, CHANGE.replace("casefold", "lower"))
    before = read_contents(repo)
    with LoopbackProvider(reply_as_agent) as provider:
        report = run_synth(repo, provider, "budget.usd=5", "--base", "HEAD", "--out", repo.parent / "out").json
    assert (report["on_working_copy"], read_contents(repo)) == ("pass", before)
    assert "text.lower()" not in str([request.body for request in provider.requests])


def test_synth_reuses_cached_stages_after_irrelevant_changes(repo):
    inside = shutil.copy(repo.parent / "change.md", repo)
    with LoopbackProvider(reply_as_agent) as provider:

        def measure_spend(*arguments):
            return run_synth(repo, provider, "budget.usd=5", "terms.pairs=1", "--instruction", inside, *arguments).json[
                "spend"
            ]

        assert measure_spend() > 0
        assert (
            measure_spend("model.timeout=900")
            == measure_spend("--out", repo / "out")
            == measure_spend("--out", repo / "out")
            == 0
        )
        assert measure_spend("--base", "HEAD") == 0
        assert measure_spend("tasks.suite_seconds=30") > 0  # the agents' own runs have another limit


def test_synth_replaces_a_generated_suite_but_not_an_edited_one(repo):
    def reply_with_renamed_file(request):
        reply = reply_as_agent(request)
        return ProviderReply(calls=json.loads(json.dumps(reply.calls).replace("test_folded", "test_renamed")))

    settings = "budget.usd=5", "terms.pairs=1"
    with LoopbackProvider(reply_as_agent) as provider:
        assert run_synth(repo, provider, *settings).status == 0
    with LoopbackProvider(reply_with_renamed_file) as provider:
        assert run_synth(repo, provider, *settings, "seed=1").status == 0
        [tests] = repo.glob("agent-tests/test_*.py")
        assert tests.name == "test_renamed.py"
        (other := repo.parent / "other.md").write_text("Another change.")
        assert "is already there" in run_synth(repo, provider, *settings, "--instruction", other).err
        tests.write_text("mine")
        received = provider.received
        assert "is already there" in run_synth(repo, provider, *settings, "seed=2").err
    assert (tests.read_text(), provider.received) == ("mine", received)


def test_create_snapshot_keeps_a_tracked_instruction_file(tmp_path):
    write_files(tmp_path / "repo", {"README.md": ""})
    run_shell(tmp_path / "repo", "git init -q && git add README.md")
    assert create_snapshot(tmp_path / "repo", tmp_path / "copy", excluded_file=Path("README.md")) == {}
    assert read_files(tmp_path / "copy") == {"README.md": ""}


def test_create_snapshot_withholds_secrets_but_keeps_similarly_named_code(tmp_path):
    secrets = "prod.env .env/keys .aws/credentials credentials.json a/.ssh/config b/.ENV secrets/db.txt c/prod.tfvars"
    code = {"app/credentials.py", "app/secrets/__init__.py", "app/secrets/schema.json", "app/env.py", "environment.yml"}
    write_files(tmp_path / "repo", dict.fromkeys([*secrets.split(), *code], ""))
    run_shell(tmp_path / "repo", "git init -q && git add -A")
    assert create_snapshot(tmp_path / "repo", tmp_path / "copy").keys() == set(secrets.split())
    assert read_files(tmp_path / "copy").keys() == code
