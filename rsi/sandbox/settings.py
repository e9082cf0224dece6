"""Backend selection and the resource limits of a job."""

import os
import sysconfig
from typing import Literal

from pydantic import Field, PositiveInt

from rsi.core.frozen_model import FrozenModel

HOST_PYTHON = sysconfig.get_python_version()
DEFAULT_IMAGE = "python:{python}-slim-trixie"


class SandboxSettings(FrozenModel):
    backend: Literal["auto", "docker", "bubblewrap", "process"] = "auto"
    workers: PositiveInt | None = None  # concurrent jobs; by default, the core count
    # Docker's base for environments without an image; it needs bash, python3 and pip. {python} is the task's version.
    image: str | None = None
    memory_mb: int = Field(2048, ge=128)
    disk_mb: int = Field(512, ge=1)  # for each writable directory
    processes: int = Field(512, ge=8)  # threads count too

    @property
    def worker_count(self) -> int:
        return self.workers or os.process_cpu_count() or 1

    @property
    def base_image(self) -> str:
        return self.image or os.environ.get("RSI_SANDBOX_IMAGE") or DEFAULT_IMAGE


def format_base_image(base_image: str, python: str | None) -> str:
    """Substitute `python` into `base_image`. None selects the host's version, as under bubblewrap."""
    return base_image.replace("{python}", python or HOST_PYTHON)
