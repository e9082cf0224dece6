"""AppArmor, Podman, Apple silicon and SELinux, with mocks that return those systems' errors."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from docker.errors import APIError, BuildError, NotFound

from rsi.core.errors import InputError
from rsi.sandbox import bubblewrap, pip_jobs
from rsi.sandbox.directories import snapshot_directory
from rsi.sandbox.docker import backend, images
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.sandbox.protocol import ImageBuild
from tests.support.docker_engine import get_base_image

PLATFORM_ERRORS = [
    (200, "no matching manifest for linux/arm64/v8 in the manifest list entries"),
    (404, "no match for platform in manifest: not found"),
    (500, 'no image found in image index for architecture "arm64", variant "v8", OS "linux"'),
]


def create_client(pull_error=lambda platform: None):
    """An engine that has no image until a pull succeeds. `pull_error` maps a platform to a status and a message."""
    client = Mock(**{"images.get.side_effect": NotFound("image not known"), "api.networks.return_value": []})

    def pull(name, platform, **_):
        if error := pull_error(platform):
            if error[0] != 200:
                raise APIError("", response=SimpleNamespace(status_code=error[0]), explanation=error[1])
            return [{"error": error[1]}]
        client.images.get = lambda _: SimpleNamespace(id=f"image for {platform}")
        return []

    client.api.pull = pull
    return client


@pytest.mark.parametrize("restricted", [0, 1])
def test_open_sandbox_names_the_apparmor_profile_only_under_the_restriction(tmp_path, monkeypatch, restricted):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "sysctl").write_text(f"{restricted}\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(bubblewrap, "APPARMOR_RESTRICTION", tmp_path / "sysctl")
    monkeypatch.setattr(bubblewrap, "_is_root", lambda: False)
    monkeypatch.setattr(bubblewrap, "_read_help", str)
    with pytest.raises(InputError, match="uid map") as error:
        open_sandbox(SandboxSettings(backend="bubblewrap"))
    assert ("apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict" in str(error.value)) == bool(restricted)
    assert "install bubblewrap" not in str(error.value)


@pytest.mark.parametrize("pull_error", [None, (404, "manifest unknown"), (500, "connection refused")])
def test_diagnose_docker_pulls_where_the_distribution_endpoint_is_missing(monkeypatch, pull_error):
    client = create_client(lambda _: pull_error)
    client.images.get_registry_data.side_effect = NotFound("Not Found")
    monkeypatch.setattr("docker.from_env", lambda **_: client)
    assert (backend.diagnose_docker(SandboxSettings()) is None) == (pull_error is None)


@pytest.mark.parametrize("error", PLATFORM_ERRORS)
def test_obtain_image_pulls_amd64_when_the_native_platform_is_missing(error):
    client = create_client(lambda platform: None if platform else error)
    assert images.obtain_image(client, "some/image") == "image for linux/amd64"


@pytest.mark.parametrize("error", PLATFORM_ERRORS)
def test_obtain_image_builds_for_amd64_when_the_base_lacks_the_native_platform(tmp_path, error):
    client = create_client()

    def build(tag, platform, **_):
        if not platform:
            raise BuildError(error[1], [])
        client.api.pull(tag, platform)

    client.images.build = build
    (tmp_path / "Dockerfile").write_text("FROM some/image")
    assert images.obtain_image(client, ImageBuild(context=snapshot_directory(tmp_path))) == "image for linux/amd64"


@pytest.mark.parametrize("mounted", [False, True])
def test_run_online_container_disables_selinux_labels_only_with_bind_mounts(get_driver, tmp_path, monkeypatch, mounted):
    monkeypatch.setattr(pip_jobs, "list_referenced_paths", lambda _: [tmp_path] * mounted)
    with get_driver("docker").sandbox._run_online_container(get_base_image(), {}) as container:
        options = container.attrs["HostConfig"]["SecurityOpt"]
    assert options == ["no-new-privileges", *["label=disable"] * mounted]
