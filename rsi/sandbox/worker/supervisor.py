"""Handling one request. The supervisor then exits, so the job's data does not stay in memory."""

from __future__ import annotations

import contextlib
import errno
import gc
import json
import os
import pickle
import resource
import signal
import sys
import traceback
from typing import TYPE_CHECKING, NoReturn

from . import filesystem, framing, resource_monitor, runner
from .preload import PreloadedInterpreter

if TYPE_CHECKING:
    from .messages import RawResult, Request, ResponseHeader, Setup


def supervise_job(setup: Setup, interpreter: PreloadedInterpreter, initial_state: object) -> None:
    resource_monitor.prctl(resource_monitor.PR_SET_CHILD_SUBREAPER, 1)
    request: Request = pickle.loads(framing.receive_message())
    compiled = []
    try:
        _write_files(request)
    except OSError as error:
        # Only in an isolated sandbox is the disk the job's own.
        if error.errno != errno.ENAMETOOLONG and not (error.errno == errno.ENOSPC and setup["isolated"]):
            raise
        result = resource_monitor.create_unwritable_response(error.strerror)
    else:
        compiled = interpreter.compile_missing(request)
        result = _run_request(setup, interpreter, request)
    keep_workdir = request["keep_workdir"] and result["exit_code"] == 0
    archive = filesystem.create_archive(request["command"]["workdir"]) if keep_workdir else b""
    reusable = _clear_writable(setup) and get_persistent_state(setup) == initial_state
    header: ResponseHeader = {"result": result, "reusable": reusable, "bytecode_sizes": list(map(len, compiled))}
    framing.send_messages(json.dumps(header).encode(), archive, b"".join(compiled))


def get_persistent_state(setup: Setup) -> object:
    """Return the state that a job can change and cleanup cannot restore. If it changes, the worker is replaced."""
    if not setup["isolated"]:
        return None
    names = ("1/limits", "1/oom_score_adj", "sysvipc/shm", "sysvipc/msg", "sysvipc/sem")
    closing_sockets = resource_monitor.read_proc_file("net/sockstat").partition(" tw ")[2].split()[:1]
    scheduling = os.getpriority(os.PRIO_PROCESS, 1), os.sched_getscheduler(1), os.sched_getaffinity(1)
    attributes = [os.listxattr(path) for path in setup["writable"]]
    queues = os.listdir("/dev/mqueue")
    return [resource_monitor.read_proc_file(name) for name in names], closing_sockets, scheduling, attributes, queues


def _write_files(request: Request) -> None:
    for path in request["directories"]:
        os.makedirs(path, exist_ok=True)
    for path, content in request["files"]:
        if isinstance(content, bytes):
            filesystem.extract_archive(path, content)
        else:
            filesystem.write_files(path, content)


def _run_request(setup: Setup, interpreter: PreloadedInterpreter, request: Request) -> RawResult:
    command = request["command"]
    before = filesystem.stat_files(command["workdir"]) if request["keep_changes"] else None
    read_end, write_end = os.pipe()
    child = os.fork()
    if not child:
        os.close(read_end)
        _exec_command(setup, interpreter, request, write_end)
    os.close(write_end)
    monitor = resource_monitor.ResourceMonitor(child, read_end, setup)
    outcome = monitor.wait_for_exit(request["timeout"])
    result = resource_monitor.create_exit_response(outcome, monitor.output)
    files = {name: filesystem.read_file(path, setup["writable"]) for name, path in request["collect"].items()}
    result["collected"] = {name: data.decode(errors="replace") for name, data in files.items() if data is not None}
    if before is not None:
        result["changes"] = filesystem.find_changes(command["workdir"], before)
    if command["arguments"] is not None:
        checks = filesystem.read_file(command["private"] + "/checks.json", setup["writable"]) or b""
        result["checks"] = checks.decode(errors="replace")
    if command["coverage"] and isinstance(outcome, int):
        with contextlib.suppress(Exception):  # the job may have corrupted the data; then its coverage is undefined
            result["coverage"] = runner.build_coverage_report(command)
    return result


def _exec_command(setup: Setup, interpreter: PreloadedInterpreter, request: Request, output: int) -> NoReturn:
    status = 126
    try:
        os.setsid()
        devnull = os.open(os.devnull, os.O_RDONLY)
        for number, descriptor in enumerate((devnull, output, output)):
            os.dup2(descriptor, number)
        os.close(devnull)
        os.close(output)
        resource_monitor.prctl(resource_monitor.PR_SET_DUMPABLE, 1)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        resource.setrlimit(resource.RLIMIT_FSIZE, (setup["limits"]["disk"],) * 2)
        command, private = request["command"], request["command"]["private"]
        os.chdir(command["workdir"])
        os.environ.update(request["variables"])
        if command["code"] is None and command["arguments"] is None:
            _replace_process(["bash", f"{private}/command.sh"])
        if not interpreter.can_run_job(request):
            files = {"runner.py": setup["runner_source"].encode(), "job.json": json.dumps(command).encode()}
            filesystem.write_files(private, dict(files))
            _replace_process([sys.executable, *(f"{private}/{name}" for name in files)])
        gc.enable()
        status = interpreter.run_job(request)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _replace_process(command: list[str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(command[0], command)


def _clear_writable(setup: Setup) -> bool:
    try:
        for path in setup["writable"]:
            filesystem.clear_directory(path)
            os.utime(path)
    except (OSError, RecursionError):
        return False
    return True
