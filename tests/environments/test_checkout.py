import io
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from rsi.core.errors import InputError
from rsi.environments.checkout import open_checkout, parse_repository_url
from rsi.environments.project import read_project
from rsi.environments.secret_scan import UNTRACKED
from rsi.sandbox.directories import write_files
from tests.support.credentials import GITHUB_TOKEN, make_private_key
from tests.support.sample_repository import PRICES, write_sample_repository


def load_project(source, revision=None):
    with open_checkout(source, revision) as checkout:
        return read_project(checkout)


def run_git(directory, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=directory, check=True, capture_output=True)


def test_open_checkout_gives_equal_files_for_a_directory_an_archive_and_a_git_url(tmp_path):
    shop = write_sample_repository(tmp_path / "shop")
    archives = [
        shutil.make_archive(tmp_path / "shop-1.0", archive_format, tmp_path, "shop")
        for archive_format in ("gztar", "zip")
    ]
    for command in ("init -b main", "add .", "commit -m first", "tag v1", "rm src/shop/units.py", "commit -m second"):
        run_git(shop, *command.split())
    assert "shop/units.py" not in load_project(shop.as_uri()).files
    tagged = load_project(f"git+{shop.as_uri()}", "v1")
    assert len(tagged.checkout.commit) == 40 and str(tmp_path) not in tagged.checkout.origin
    assert [load_project(archive).files for archive in archives] == [tagged.files] * 2
    assert load_project(shop).files.keys() == tagged.files.keys() - {"shop/units.py"}
    assert {path.partition("/")[0] for path in tagged.files} == {"shop", "shop-1.0.dist-info"}
    assert not tagged.data_files


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://github.com/team/shop/", ("https://github.com/team/shop", None)),
        ("https://github.com/team/shop/tree/fix/tax", ("https://github.com/team/shop", "fix/tax")),
        ("https://gitlab.com/team/web/shop/-/tree/v2", ("https://gitlab.com/team/web/shop", "v2")),
        ("git@github.com:team/shop.git", ("git@github.com:team/shop.git", None)),
    ],
)
def test_parse_repository_url_accepts_browser_and_ssh_urls(url, expected):
    assert parse_repository_url(url) == expected


def test_open_checkout_names_an_invalid_source(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.tar.gz").write_text("not an archive")
    with tarfile.open(tmp_path / "escape.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../outside.py"), io.BytesIO())
    causes = {"absent": "no such", "empty": "no Python", "text.tar.gz": "not a usable", "escape.tar": "not a usable"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            load_project(tmp_path / name)
    with pytest.raises(InputError, match="cannot be cloned"):
        load_project((tmp_path / "absent").as_uri())


@pytest.mark.parametrize(
    "content",
    [PRICES.encode("utf-8-sig"), PRICES.replace("\n", "\r\n").encode(), PRICES.replace("\n", "\r").encode()],
    ids=["byte-order mark", "CRLF", "CR"],
)
def test_read_project_normalizes_byte_order_marks_and_line_ends(tmp_path, content):
    (tmp_path / "prices.py").write_bytes(content)
    assert load_project(tmp_path).files["prices.py"] == PRICES


def test_read_project_decodes_a_declared_encoding_and_reports_an_undeclared_one(tmp_path):
    (tmp_path / "a.py").write_bytes("# coding: latin-1\nNAME = 'é'\n".encode("latin-1"))
    (tmp_path / "b.py").write_bytes("NAME = 'é'\n".encode("utf-16"))
    project = load_project(tmp_path)
    assert project.files["a.py"] == "# coding: utf-8\nNAME = 'é'\n"
    assert list(project.unreadable) == ["b.py"]


def test_read_project_includes_a_test_named_module_that_the_package_imports(tmp_path):
    write_files(tmp_path, {"kit/__init__.py": "from . import tests\n", "kit/tests.py": "", "kit/test_kit.py": ""})
    assert [module.path for module in load_project(tmp_path).tests] == ["kit/test_kit.py"]


def test_read_project_takes_only_tracked_files_and_names_the_untracked(tmp_path):
    names = "_built.py local.py keys.json added.json new.csv test_new.py"
    files = {f"kit/{name}": "" for name in names.split()} | {"kit/__init__.py": "from . import _built, local\n"}
    write_files(tmp_path, files | {".gitignore": "_built.py\n*.json\n"})
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", "--force", "kit/added.json", "kit/__init__.py")
    for source, prefix in ((tmp_path, "kit/"), (tmp_path / "kit", "")):
        project = load_project(source)
        assert [module.path for module in project.modules + project.tests] == ["kit/__init__.py"]
        assert list(project.data_files) == ["kit/added.json"]
        assert project.withheld == {prefix + name: UNTRACKED for name in ("local.py", "new.csv", "test_new.py")}


def test_open_checkout_refuses_an_untracked_directory_unless_git_ignores_it(tmp_path):
    write_files(tmp_path, {"vendor/site/kit/__init__.py": ""})
    run_git(tmp_path, "init")
    with pytest.raises(InputError, match="git add"):
        load_project(tmp_path / "vendor/site/kit")
    write_files(tmp_path, {".gitignore": "vendor/\n"})
    assert "kit/__init__.py" in load_project(tmp_path / "vendor/site/kit").files


def test_open_checkout_refuses_a_working_copy_that_git_cannot_read(tmp_path):
    write_files(tmp_path, {"kit/__init__.py": "", ".git": "gitdir: missing"})
    with pytest.raises(InputError, match="git ls-files"):
        load_project(tmp_path)


@pytest.mark.parametrize("is_tracked", [False, True])
def test_read_project_withholds_modules_tests_and_data_that_hold_a_secret(tmp_path, is_tracked):
    secrets = dict.fromkeys(["kit/local.py", "tests/test_login.py"], f"connect({GITHUB_TOKEN!r})")
    secrets["kit/deploy.txt"] = make_private_key()
    write_files(tmp_path, secrets | {"kit/__init__.py": "from . import local\n"})
    if is_tracked:
        run_git(tmp_path, "init")
        run_git(tmp_path, "add", ".")
    project = load_project(tmp_path)
    assert (project.withheld.keys(), project.tests, project.data_files) == (secrets.keys(), [], {})
    assert GITHUB_TOKEN not in str(project.files)


@pytest.mark.parametrize("text", ['project = "shop"', '[project]\noptional-dependencies = ["a"]'])
def test_read_project_names_a_malformed_pyproject_table(tmp_path, text):
    with pytest.raises(InputError, match=r"pyproject\.toml: project"):
        load_project(write_sample_repository(tmp_path, **{"pyproject.toml": text}))


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": 'from setuptools import setup\nsetup(name="Acme_Text", version="1.2")\n'},
        {"setup.py": 'import setuptools\nV = "1.2"\nsetuptools.setup(name="acme-text", version=V, **more())\n'},
        {"setup.py": "print 1", "setup.cfg": "[metadata]\nname = acme.text\nversion = 1.2\n"},
        {"pyproject.toml": '[tool.poetry]\nname = "acme-text"\nversion = "1.2"\n'},
    ],
)
def test_read_project_finds_the_name_and_version_in_each_metadata_format(tmp_path, files):
    write_files(tmp_path, files | {"acme/__init__.py": ""})
    assert "Name: acme-text\nVersion: 1.2" in load_project(tmp_path).files["acme_text-1.2.dist-info/METADATA"]


def test_open_checkout_names_a_corrupt_zip(tmp_path):
    archive = tmp_path / "shop.zip"
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zip_file:
        zip_file.writestr("a.py", PRICES)
    content = archive.read_bytes()
    archive.write_bytes(content[:34] + b"\xff" * 8 + content[42:])
    with pytest.raises(InputError, match=r"shop\.zip: not a usable"):
        load_project(archive)


def test_read_project_excludes_tests_links_and_hidden_files(tmp_path):
    names = "__init__.py testing.py table.csv .env tests/__init__.py tests/data.txt a_test.py"
    write_files(tmp_path / "kit", dict.fromkeys(names.split(), ""))
    (tmp_path / "private.py").write_text("KEY = 1\n")
    (tmp_path / "kit/link.py").symlink_to(tmp_path / "private.py")
    project = load_project(tmp_path / "kit")
    assert [module.path for module in project.modules] == ["kit/__init__.py", "kit/testing.py"]
    assert list(project.data_files) == ["kit/table.csv"]
