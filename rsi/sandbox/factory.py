"""Backend selection. Code from a live model or a third party runs only in an isolated backend."""

from rsi.core.errors import InputError
from rsi.sandbox import bubblewrap
from rsi.sandbox.local import ProcessSandbox
from rsi.sandbox.protocol import AgentSandbox
from rsi.sandbox.settings import SandboxSettings

__all__ = ["SandboxSettings", "open_sandbox"]

INSTALL_ADVICE = "Install one with `sudo apt-get install bubblewrap` (Linux), or start Docker."


def open_sandbox(settings: SandboxSettings, trusted: bool = False) -> AgentSandbox:
    """Open the first usable backend. `trusted` means that only this package's code runs, so processes suffice."""
    errors = []
    if settings.backend in ("auto", "docker"):
        from rsi.sandbox.docker import backend

        if not (error := backend.diagnose_docker(settings)):
            return backend.DockerSandbox(settings)
        errors.append(error)
    if settings.backend in ("auto", "bubblewrap"):
        if not (error := bubblewrap.diagnose_bubblewrap()):
            return bubblewrap.BubblewrapSandbox(settings)
        errors.append(error)
    if settings.backend in ("auto", "process"):
        if trusted:
            return ProcessSandbox(settings)
        errors.append("plain processes run only the simulated model on the built-in tasks")
    # bubblewrap's error includes its own remedy, which is not always to install it.
    advice = "Fix that, or start Docker." if settings.backend in ("auto", "bubblewrap") else INSTALL_ADVICE
    raise InputError(f"This needs a sandbox, but {'; '.join(errors)}. {advice}")
