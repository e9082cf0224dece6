"""Scores agent-tests/ on a panel inside Harbor's verifier container, and writes the rewards.

It starts as root, reads the panel and deletes it. The suite runs as a user who can reach neither the labels nor the
rewards, on the programs in a random order, and what it leaves behind is removed after each.
"""

from __future__ import annotations

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .grade import get_python_variables
from .patch import patch_working_directory

NOBODY = 65534
SHARED_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm", "/logs")
MAX_OUTPUT_BYTES = 2000


def compute_rewards(verdicts: dict[str, list[str]]) -> dict[str, float]:
    """Return the rates of `rsi score` for one task. Harbor accepts only numbers, so undefined rates are omitted."""
    valid, invalid = verdicts["valid"], verdicts["invalid"]
    rates = {"reference_acceptance": float(verdicts["initial"] == ["fail"] and verdicts["reference"] == ["pass"])}
    if valid:
        rates["valid_acceptance"] = valid.count("pass") / len(valid)
    if invalid:
        rates["invalid_rejection"] = invalid.count("fail") / len(invalid)
        rates["joint_success"] = float(all(rate == 1 for rate in rates.values()))
    return {"reward": rates.get("joint_success", rates["reference_acceptance"]), **rates}


def _run_suite(panel: dict[str, Any], pristine: Path, patch: str) -> tuple[str, str]:
    _remove_paths(*Path.cwd().iterdir())
    subprocess.run(["cp", "-a", f"{pristine}/.", "."], check=True)
    patch_working_directory(patch)
    subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", "."], check=True)
    with tempfile.TemporaryFile() as output:
        home = tempfile.mkdtemp()
        os.chown(home, NOBODY, NOBODY)
        try:
            status = subprocess.call(
                ["bash", panel["entry"]],
                env={**os.environ, **get_python_variables(), "HOME": home},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=panel["timeout"],
                preexec_fn=_drop_privileges,
            )
            verdict = "pass" if status == 0 else "fail"
        except subprocess.TimeoutExpired:
            verdict = "error"
        _clean_up()
        output.seek(max(output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES, 0))
        return verdict, output.read().decode(errors="replace")


def _drop_privileges() -> None:
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def _clean_up() -> None:
    subprocess.call(["bash", "-c", "kill -9 -1"], preexec_fn=_drop_privileges, stderr=subprocess.DEVNULL)
    for shared in SHARED_DIRECTORIES:
        for parent, directories, files in os.walk(shared):
            paths = (Path(parent, name) for name in directories + files)
            _remove_paths(*(path for path in paths if path.lstat().st_uid == NOBODY and path != Path.cwd()))


def _remove_paths(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def main(tests: Path, logs: Path) -> None:
    panel = json.loads((tests / "panel.json").read_text(encoding="utf-8"))
    _remove_paths(*tests.iterdir())
    entry = Path(panel["entry"])
    if entry.parent.is_symlink():
        entry.parent.unlink()
    if not os.path.lexists(entry) and any([*entry.parent.rglob("test_*.py"), *entry.parent.rglob("*_test.py")]):
        entry.write_text(panel["standard_entry"])
    runnable, pristine = entry.is_file(), Path(tempfile.mkdtemp(), "pristine")
    subprocess.run(["cp", "-a", "--no-preserve=ownership", ".", pristine], check=True)

    verdicts = {label: ["error"] * len(patches) for label, patches in panel["programs"].items()}
    order = [(label, index) for label, results in verdicts.items() for index in range(len(results)) if runnable]
    outputs = []
    for label, index in random.sample(order, len(order)):
        verdicts[label][index], output = _run_suite(panel, pristine, panel["programs"][label][index])
        outputs.append(f"===== {label} {index + 1}: {verdicts[label][index]}\n{output}")
    print(*outputs, sep="\n")  # only now, because Harbor keeps this where the suite could read it
    logs.mkdir(parents=True, exist_ok=True)
    (logs / "verdicts.json").write_text(json.dumps(verdicts))
    (logs / "reward.json").write_text(json.dumps(compute_rewards(verdicts)))


if __name__ == "__main__":
    if os.environ.get("RSI_IN_CONTAINER") != "1":
        sys.exit("This empties the working directory and ends nobody's processes; only test.sh may start it.")
    main(Path("/tests"), Path("/logs/verifier"))
