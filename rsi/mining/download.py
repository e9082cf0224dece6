"""Downloads source distributions with pip's index settings. `pip download` would run their build scripts."""

import shutil
import ssl
from pathlib import Path

import httpx2
from unearth import PackageFinder, UnpackError
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from rsi.core.errors import InfrastructureError
from rsi.core.files import write_atomically
from rsi.core.git import strip_credentials
from rsi.core.paths import get_cache_directory
from rsi.sandbox.pip_jobs import get_host_pip_variables

TIMEOUT_SECONDS = 60


def download_sdist(name: str, version: str) -> Path:
    """Return the cached archive of one release. None of its code is run."""
    archive = get_cache_directory() / "sdists" / f"{name}-{version}.tar.gz"
    if archive.exists():
        return archive
    try:
        settings = get_host_pip_variables()
        with _create_session(settings) as session, write_atomically(archive) as temporary_path:
            finder = _create_finder(session, settings, name)
            if not (package := finder.find_best_match(f"{name}=={version}").best):
                raise FileNotFoundError("pip's index has no such source distribution, or is unreachable")
            shutil.copyfile(finder.download(package.link, temporary_path.parent), temporary_path)
    except (OSError, ValueError, UnpackError, httpx2.HTTPError) as error:
        raise InfrastructureError(f"cannot download {name} {version}: {strip_credentials(str(error))}") from None
    return archive


def _create_session(settings: dict[str, str]) -> PyPIClient:
    context = ssl.create_default_context(cafile=settings.get("PIP_CERT") or settings.get("REQUESTS_CA_BUNDLE"))
    if client_certificate := settings.get("PIP_CLIENT_CERT"):
        context.load_cert_chain(client_certificate)
    hosts, proxy = settings.get("PIP_TRUSTED_HOST", "").split(), settings.get("PIP_PROXY") or None
    return PyPIClient(trusted_hosts=hosts, verify=context, proxy=proxy, timeout=TIMEOUT_SECONDS, follow_redirects=True)


def _create_finder(session: PyPIClient, settings: dict[str, str], name: str) -> PackageFinder:
    session.headers["Accept-Encoding"] = "identity"  # otherwise the client may decompress the .tar.gz
    index_urls = settings.get("PIP_INDEX_URL", "").split()  # unearth defaults to PyPI, as pip does
    finder = PackageFinder(session, index_urls=index_urls, no_binary=[name])  # type: ignore[arg-type]
    for url in settings.get("PIP_EXTRA_INDEX_URL", "").split():
        finder.add_index_url(url)
    if settings.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on", "y", "t"):
        finder.sources.clear()
    session.auth = MultiDomainBasicAuth(prompting=False, index_urls=[source["url"] for source in finder.sources])
    for location in settings.get("PIP_FIND_LINKS", "").split():
        if "://" in location or Path(location).exists():  # pip ignores a missing path; unearth raises
            finder.add_find_links(location)
    return finder
