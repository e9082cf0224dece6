"""The part of a user's repository that the agents may read. Whatever they read goes to the provider."""

import shutil
from fnmatch import fnmatch
from pathlib import Path

from rsi.core.errors import InputError
from rsi.core.git import list_tracked_files, list_untracked_files, run_git
from rsi.environments.secret_scan import UNTRACKED, detect_secret
from rsi.tasks.suite import SUITE_DIRECTORY

MAX_SNAPSHOT_BYTES = 200_000_000
# Credential stores. Their content may be binary or a short password, which the scanner does not detect.
SECRET_PATTERNS = (
    *("*.env", ".env[._-]*", ".envrc", ".flaskenv", ".netrc", "_netrc", ".pypirc", ".npmrc", ".git-credentials"),
    *(".aws", ".azure", ".docker", ".dockercfg", ".gcloud", ".gnupg", ".kube", ".ssh", ".secrets", ".vault-token"),
    *(".boto", ".htpasswd", ".my.cnf", ".pgpass", ".s3cfg", "*.tfvars", "*.tfvars.json", "*.tfstate", "*.tfstate.*"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
)
# Modules and packages have such names too, and a project does not import without them.
AMBIGUOUS_SECRET_PATTERNS = (
    *("credentials", "credentials.*", "*credentials.json", "secrets", "secrets.*", ".secrets.*", "*.secret"),
    *("client_secret*", "service[_-]account*.json", "token.json", "kubeconfig", "*.kubeconfig"),
)


def create_snapshot(repo: Path, destination: Path, excluded_file: Path | None = None) -> dict[str, str]:
    """Copy the files that git tracks, except links, secrets and suites. Return the reason for each withheld file.

    Files that git ignores are not reported, nor is `excluded_file` if it is untracked.
    """
    names = [name for name in list_tracked_files(repo) if SUITE_DIRECTORY not in name.parts]
    names = [name for name in names if (repo / name).is_file() and (repo / name).resolve() == repo.resolve() / name]
    if not names:
        raise InputError(f"{repo}: git tracks no file here, and only tracked files are sent; run `git add` first")
    if sum((repo / name).stat().st_size for name in names) > MAX_SNAPSHOT_BYTES:
        raise InputError(f"{repo}: larger than the limit of {MAX_SNAPSHOT_BYTES:,} bytes; pass the package's directory")
    untracked = (name for name in list_untracked_files(repo) if SUITE_DIRECTORY not in name.parts)
    withheld = {name.as_posix(): UNTRACKED for name in untracked if name != excluded_file}
    destination.mkdir()
    for name in names:
        if reason := "its name is that of a credential store" if _is_secret(repo, name) else detect_secret(repo / name):
            withheld[name.as_posix()] = reason
        else:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(repo / name, destination / name)
    return withheld


def _is_secret(repo: Path, path: Path) -> bool:
    def match_parts(patterns: tuple[str, ...]) -> list[Path]:
        return [part for part in (path, *path.parents) if any(fnmatch(part.name.lower(), glob) for glob in patterns)]

    ambiguous = [] if path.suffix in (".py", ".pyi") else match_parts(AMBIGUOUS_SECRET_PATTERNS)
    return bool(match_parts(SECRET_PATTERNS)) or not all((repo / part / "__init__.py").exists() for part in ambiguous)


def check_out_revision(repo: Path, revision: str, temporary_directory: Path) -> Path:
    """Clone `repo` at `revision`, and return the clone's directory that corresponds to `repo`."""
    commit = run_git(repo, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    root, prefix = (run_git(repo, "rev-parse", option) for option in ("--show-toplevel", "--show-prefix"))
    run_git(temporary_directory, "clone", "--quiet", "--shared", "--no-checkout", "--", root, "clone")
    run_git(temporary_directory / "clone", "checkout", "--quiet", "--detach", commit)
    return temporary_directory / "clone" / prefix
