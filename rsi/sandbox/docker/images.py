"""Pulling, building and committing images. Each is created once and cached."""

import contextlib
import re
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

import docker
from docker.credentials import StoreError
from docker.errors import APIError, BuildError, DockerException, InvalidRepository, NotFound
from filelock import FileLock

from rsi.core import paths
from rsi.core.errors import EnvironmentSetupError, InfrastructureError
from rsi.sandbox import pip_jobs
from rsi.sandbox.protocol import ImageBuild

REPOSITORY = "rsi-sandbox"
FALLBACK_PLATFORM = "linux/amd64"  # Docker Desktop and Podman emulate it on Apple silicon
# The errors of Docker's classic image store, its containerd image store, and Podman.
_PLATFORM_MISMATCH = re.compile("no matching manifest|no match for platform|no image found in .* for architecture")


def find_image(client: docker.DockerClient, name: str) -> str | None:
    with contextlib.suppress(NotFound):
        return str(client.images.get(name).id)
    return None


def obtain_image(client: docker.DockerClient, source: str | ImageBuild) -> str:
    """Pull or build `source` unless it is cached, and return its image id."""
    try:
        if isinstance(source, ImageBuild):
            return get_or_create_image(client, source.digest, lambda tag: _build_image(client, source, tag))
        return _pull_image(client, source)
    except APIError:
        raise  # an engine error, which the caller retries
    except (DockerException, StoreError) as error:
        raise InfrastructureError(f"Docker cannot get an image; check ~/.docker/config.json: {error}") from error


def get_or_create_image(client: docker.DockerClient, key: str, create: Callable[[str], object]) -> str:
    """Return the id of the image for `key`, calling `create` with its tag unless some process has created it."""
    tag = f"{REPOSITORY}:{key[:32]}"
    if image_id := find_image(client, tag):
        return image_id
    lock_directory = paths.get_cache_directory() / "images"
    lock_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(lock_directory / f"{key[:32]}.lock"):
        if not find_image(client, tag):
            create(tag)
    return str(client.images.get(tag).id)


def select_build_network(client: docker.DockerClient) -> str:
    """Return "bridge", or "host" for an engine without a bridge, so that builds can fetch packages."""
    return "bridge" if any(network["Name"] == "bridge" for network in client.api.networks()) else "host"


def _pull_image(client: docker.DockerClient, name: str, platform: str | None = None) -> str:
    try:
        if image_id := find_image(client, name):
            return image_id
        # `images.pull` drops these lines, so a download that breaks off would look like an image that does not exist.
        lines = client.api.pull(name, stream=True, decode=True, platform=platform)
        errors = [line["error"] for line in lines if "error" in line]
    except InvalidRepository as error:
        raise EnvironmentSetupError(f"there is no image {name}: {error}") from error
    except APIError as error:
        is_rejected = error.is_client_error() and error.status_code != HTTPStatus.TOO_MANY_REQUESTS
        errors = [str(error.explanation)]
        if (is_rejected or "denied" in errors[-1]) and not _PLATFORM_MISMATCH.search(errors[-1]):
            raise EnvironmentSetupError(f"there is no image {name}: {error.explanation}") from error
    if not errors:
        return str(client.images.get(name).id)
    mismatch = _PLATFORM_MISMATCH.search(errors[-1])
    if mismatch and not platform:
        return _pull_image(client, name, FALLBACK_PLATFORM)
    error_type = EnvironmentSetupError if mismatch else InfrastructureError
    raise error_type(f"Docker could not pull {name}: {errors[-1]}")


def _build_image(client: docker.DockerClient, build: ImageBuild, tag: str, platform: str | None = None) -> None:
    context = build.context.path.resolve()
    dockerfile = Path(context, build.dockerfile).resolve()
    if not (dockerfile.is_relative_to(context) and dockerfile.is_file()):
        raise EnvironmentSetupError(f"{build.dockerfile} is not a file inside {context}")
    try:
        client.images.build(
            path=str(context),
            dockerfile=str(dockerfile.relative_to(context)),
            buildargs=build.args,
            tag=tag,
            platform=platform,
            forcerm=True,
            rm=True,
            network_mode=select_build_network(client),
            timeout=pip_jobs.BUILD_TIMEOUT,
        )
    except BuildError as error:
        if not platform and _PLATFORM_MISMATCH.search(str(error.msg)):
            return _build_image(client, build, tag, FALLBACK_PLATFORM)
        log = "".join(str(line.get("stream", "")) for line in error.build_log if isinstance(line, dict))
        raise pip_jobs.classify_pip_failure(f"building {dockerfile}", f"{log}\n{error.msg}") from error
    except APIError as error:
        if not error.is_client_error():
            raise
        raise EnvironmentSetupError(f"{dockerfile}: {error.explanation}") from error
