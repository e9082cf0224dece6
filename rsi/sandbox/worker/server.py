"""The long-lived worker process. In an isolated sandbox it is PID 1, which no job can signal."""

from __future__ import annotations

import gc
import os
import resource
import shutil
import signal
import socket
import sys
import traceback
from typing import TYPE_CHECKING, NoReturn

from . import framing, relay, resource_monitor, supervisor
from .preload import PreloadedInterpreter

if TYPE_CHECKING:
    from .messages import Setup

EXIT_DISCONNECTED, EXIT_FAILED = 3, 4


def serve_requests(setup: Setup) -> None:
    gc.disable()
    del sys.path[0]
    if setup["isolated"]:
        _drop_privileges(setup)
    interpreter = PreloadedInterpreter(setup)
    # Blocked signals protect the supervisor from a job's `pkill python`; PR_SET_DUMPABLE blocks ptrace and /proc/1/.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    resource_monitor.prctl(resource_monitor.PR_SET_DUMPABLE, 0)
    if setup["relay"]:  # as threads of PID 1, which the job cannot kill
        port, descriptor = setup["relay"]
        stream = socket.socket(fileno=descriptor)
        stream.set_inheritable(False)
        relay.start_relay(port, stream.recv, stream.sendall)
    initial_state = supervisor.get_persistent_state(setup)
    gc.collect()
    gc.freeze()  # or each fork's first collection would copy every page
    framing.send_messages(b"ready")
    status = 0
    while status == 0:
        child = os.fork()
        if not child:
            _run_supervisor(setup, interpreter, initial_state)
        status = os.waitpid(child, os.WUNTRACED)[1]
    if setup["root"]:
        shutil.rmtree(setup["root"], ignore_errors=True)
    if not os.WIFEXITED(status):
        framing.send_messages(b"", b"", b"")  # an empty header means that the supervisor was killed
    os._exit(0)


def _drop_privileges(setup: Setup) -> None:
    if os.getpid() != 1:
        raise RuntimeError("the worker has no process namespace of its own")
    os.umask(0o022)
    if user_id := setup["user_id"]:  # even without capabilities, root owns the devices and has no limit on processes
        for path in setup["writable"] + setup["owned"]:
            os.chown(path, user_id, user_id)
        os.setgroups([])
        os.setgid(user_id)
        os.setuid(user_id)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A loose limit between the supervisor's samples: the kernel may count other workers' processes too.
    process_limit = 16384 + setup["limits"]["processes"]
    if not 0 <= resource.getrlimit(resource.RLIMIT_NPROC)[1] < process_limit:
        resource.setrlimit(resource.RLIMIT_NPROC, (process_limit, process_limit))


def _run_supervisor(setup: Setup, interpreter: PreloadedInterpreter, initial_state: object) -> NoReturn:
    status = EXIT_FAILED
    try:
        supervisor.supervise_job(setup, interpreter, initial_state)
        status = 0
    except (EOFError, ConnectionError):
        status = EXIT_DISCONNECTED
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
