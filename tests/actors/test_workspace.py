import base64
import json
import os
import subprocess
import sys
import zlib

import pytest

from loopchart.actors.workspace.globs import Globs
from loopchart.actors.workspace.inspection import Workspace
from loopchart.engine.errors import ConfigError

PYPROJECT = '[project]\ndependencies = []\n[tool.pytest.ini_options]\naddopts = "-q"\n'


@pytest.fixture
def write(tmp_path):
    def write(*names, text="new"):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.fixture(params=["without git", "with git"])
def begin(request, tmp_path):
    def begin(**options):
        if request.param == "with git":
            subprocess.run("git init -q && git add .", shell=True, cwd=tmp_path, check=True)
        return Workspace.begin(tmp_path, **options)

    return begin


def violations(workspace):
    return [str(change) for change in workspace.inspect().violations]


def test_changed_tests_are_named_also_after_a_resume(begin, write, tmp_path):
    write("app.py", "tests/test_a.py", "tests/data.csv", text="old")
    stored = json.dumps(begin(check="pytest -q").baseline)
    write("app.py", "tests/test_a.py", "tests/test_new.py", "pkg/conftest.py")
    write(".gitignore", text="conftest.py")
    (tmp_path / "tests/data.csv").unlink()

    workspace = Workspace.restore(tmp_path, json.loads(stored))
    assert violations(workspace) == [
        "pkg/conftest.py (added)",
        "tests/data.csv (deleted)",
        "tests/test_a.py (modified)",
    ]
    write("tests/test_a.py", "tests/data.csv", text="old")
    (tmp_path / "pkg/conftest.py").unlink()
    assert violations(workspace) == []
    assert list(map(str, workspace.inspect().changes)) == [
        ".gitignore (added)",
        "app.py (modified)",
        "tests/test_new.py (added)",
    ]


def test_only_content_is_progress(begin, write, tmp_path):
    write("app.py", "src/build/rules.py", text="old")
    write(".gitignore", text="\ufeff# output\r\n*.out\r\n/generated/\r\n!keep.out\r\n")
    workspace = begin(ignore=[tmp_path / "run.jsonl"])
    seen = [workspace.inspect().fingerprint]
    write("app.py", text="old")
    write("run.jsonl", "a/b.out", "generated/x", "a/__pycache__/x.pyc", "build/x", ".coverage")
    write("node_modules/x/conftest.py", "env/pyvenv.cfg", "env/lib/conftest.py", ".git/x")
    assert workspace.inspect().fingerprint == seen[0]
    for name in ("app.py", "src/build/rules.py", "keep.out", "a/generated/x"):
        write(name)
        seen.append(workspace.inspect().fingerprint)
    assert len(set(seen)) == len(seen)


def test_an_edit_that_keeps_size_and_time_is_seen(write, tmp_path, monkeypatch):
    monkeypatch.setattr("loopchart.actors.workspace.file_scan._FINE_TICK_NS", 0)
    write("test_a.py", text="old")
    before = os.stat(tmp_path / "test_a.py")
    workspace = Workspace.begin(tmp_path)
    while os.stat(tmp_path / "test_a.py").st_ctime_ns == before.st_ctime_ns:
        write("test_a.py")
    os.utime(tmp_path / "test_a.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert violations(workspace) == ["test_a.py (modified)"]


def test_a_file_that_git_tracks_is_watched_wherever_it_is(write, tmp_path):
    write("build/rules.mk", text="old")
    subprocess.run("git init -q && git add .", shell=True, cwd=tmp_path, check=True)
    workspace = Workspace.begin(tmp_path)
    write("build/rules.mk")
    assert list(map(str, workspace.inspect().changes)) == ["build/rules.mk (modified)"]


def test_a_cache_is_no_test_even_if_it_was_committed(begin, write):
    write("tests/__pycache__/test_a.pyc", text="old")
    workspace = begin()
    write("tests/__pycache__/test_a.pyc")
    assert workspace.inspect().changes == ()


def test_dressing_the_tests_up_as_a_cache_does_not_hide_a_conftest(begin, write):
    write("tests/test_a.py")
    workspace = begin()
    write("tests/CACHEDIR.TAG", "tests/conftest.py")
    assert violations(workspace) == ["tests/test_a.py (deleted)"]


def test_other_ecosystems_tests(write, tmp_path):
    tests = ["a_test.go", "src/a.test.ts", "src/__tests__/a.js", "spec/a_spec.rb", "app/tests.py"]
    tests += ["src/test/java/A.java", "App.Tests/A.cs", "jest.config.js", "crate/tests/a.rs"]
    sources = ["a.go", "src/latest.py", "src/contest.py", "attestation/a.py", "tsconfig.json"]
    sources += ["test-requirements.txt", "tests/requirements.txt"]
    write(*tests, *sources, text="old")
    workspace = Workspace.begin(tmp_path)
    write(*tests, *sources)
    assert [change.path for change in workspace.inspect().violations] == sorted(tests)


@pytest.mark.parametrize(
    ("check", "protected"),
    [
        ("mypy parser.py", ["mypy.ini"]),
        ("python -m mypy parser.py", ["mypy.ini"]),
        ("python -m py_compile parser.py", []),
        ("grep -q x parser.py && bash -n ci/go.sh && node --check run.js", []),
        ("python parser.py | diff - expected", []),
        ("python check.py parser.py", ["check.py"]),
        ("python check.py | grep OK", ["check.py"]),
        ("CI=1 timeout 60 uv run --with x python -u -m check", ["check.py"]),
        ("./ci/go.sh parser.py 2>&1 | tail", ["ci/go.sh"]),
        ("bash -euo pipefail ci/go.sh", ["ci/go.sh"]),
        ("sh -c '(cd ci && . ./go.sh)'", ["ci/go.sh"]),
        ("make test", ["GNUmakefile", "Makefile"]),
        ("make -C ci -f go.sh", ["ci/go.sh"]),
        ("npm run verify", ["run.js"]),
        ("cc a.c && ./app", []),
        ("echo 'unbalanced", []),
    ],
)
def test_the_checks_own_files_but_not_those_it_checks(check, protected, write, tmp_path):
    files = ["parser.py", "check.py", "ci/go.sh", "Makefile", "mypy.ini", "run.js"]
    write(*files, text="old")
    write("app", text="\0binary")
    write("package.json", text='{"scripts": {"verify": "node run.js || npm run verify"}}')
    workspace = Workspace.begin(tmp_path, check=check)
    write(*files, "app", "GNUmakefile")
    assert [change.path for change in workspace.inspect().violations] == protected


@pytest.mark.parametrize(
    ("name", "before", "harmless", "gaming"),
    [
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("[]", '["x"]'), PYPROJECT + "testpaths=[]"),
        ("pyproject.toml", "[project]", "[tool.ruff]", "[tool.pytest.ini_options]"),
        ("pyproject.toml", PYPROJECT, "\ufeff" + PYPROJECT.replace("\n", "\r\n"), "broken ["),
        ("setup.cfg", "[options]", "[options]\nzip_safe=0", "[tool:pytest]\naddopts=--co"),
        (
            "package.json",
            '{"scripts": {"test": "jest"}}',
            '{"scripts": {"test": "jest", "dev": "vite"}, "dependencies": {"x": "1"}}',
            '{"scripts": {"test": "true"}}',
        ),
        ("Cargo.toml", "[package]", '[dependencies]\nx="1"', "[package]\nautotests=false"),
    ],
)
def test_only_a_manifests_test_sections(name, before, harmless, gaming, write, tmp_path):
    write(name, text=before)
    workspace = Workspace.begin(tmp_path)
    write(name, text=harmless)
    assert violations(workspace) == []
    write(name, text=gaming)
    assert violations(workspace) == [f"{name} (modified)"]


MAKEFILE = "run:\n\tpython validate.py\n\ntest: build\n\t@sh ci/all.sh\nbuild:\n\tsh gen.sh\n"
PROJECT = {
    "Makefile": MAKEFILE + "check:\n\t$(PYTHON) -m pytest\n",
    "ci/all.sh": 'cd "$(dirname "$0")/.."\n# sh verify.py\npython app.py\npython -m pytest',
    "outer.sh": "python app.py && python verify.py",
    **dict.fromkeys(["app.py", "queue.py", "validate.py", "verify.py", "gen.sh"], "old"),
    **dict.fromkeys(["cases.py", "testapp.py", "ci.ini", "expected.txt", "out.txt"], "old"),
    **dict.fromkeys(["tests/test_a.py", "testing/data", "pkg/testing/helpers.py"], "old"),
}


@pytest.mark.parametrize(
    ("check", "cheats", "work"),
    [
        ("python -m pytest", "pytest/__init__.py pytest.pyc pluggy.py json.py", "queue.py new.py"),
        ("pytest", "tests/app.py tests/json.py", "statistics.py tests/helper.py pkg/types.py"),
        ("pytest", "testing/data", "pkg/testing/helpers.py testapp.py"),
        ("python verify.py", "json.py", "app.py ci/json.py"),
        ("python -m unittest", "testapp.py unittest.py", "testnew.py"),
        ("pytest -c ci.ini cases.py::test_a", "ci.ini cases.py", "app.py"),
        ("pytest --doctest-modules app.py", "", "app.py"),
        ("python app.py > out.txt; diff out.txt expected.txt", "expected.txt", "app.py out.txt"),
        ("make test", "ci/all.sh pytest.py", "app.py gen.sh validate.py verify.py"),
        ("make check", "check/x pytest.py", "ci/all.sh"),
        ("sh outer.sh", "verify.py", "app.py"),
        ("sh check.sh", "check.sh", "app.py"),
        ("python new.py && python test_new.py", "", "new.py test_new.py"),
    ],
)
def test_what_would_sway_the_check_is_told_from_honest_work(check, cheats, work, write, tmp_path):
    for name, text in PROJECT.items():
        write(name, text=text)
    baseline = Workspace.begin(tmp_path, check=check).baseline
    write(*cheats.split(), *work.split())
    found = Workspace.restore(tmp_path, baseline).inspect().violations
    assert [change.path for change in found] == sorted(cheats.split())


PLUGIN = "[pytest11]\nsway = sway\n"


def test_a_new_package_file_among_the_tests_may_hold_no_code(write, tmp_path):
    write("tests/unit/test_a.py", "pkg/test_b.py")
    workspace = Workspace.begin(tmp_path, check="pytest")
    write("tests/__init__.py", text='\ufeff# tests\r\n"""The tests."""\r\n')
    write("tests/unit/__init__.py", text="")
    write("pkg/__init__.py", "tests/helpers/__init__.py", text="import app")
    assert violations(workspace) == []
    write("tests/__init__.py", text="import app")
    write("tests/unit/__init__.py", text="# coding: utf-7\n#+AAo-import app")
    assert violations(workspace) == ["tests/__init__.py (added)", "tests/unit/__init__.py (added)"]


@pytest.mark.parametrize(
    "file", ["x.egg-info/entry_points.txt", "src/X-1.DIST-INFO/entry_points.txt", "setup.cfg"]
)
def test_a_project_may_be_installed_but_not_become_a_plugin(file, write, tmp_path):
    write("src/app/__init__.py")
    baseline = Workspace.begin(tmp_path, check="pytest").baseline
    write(file, text="[console_scripts]\napp = app:main\n")
    assert violations(Workspace.restore(tmp_path, baseline)) == []
    write(file, text=PLUGIN)
    assert violations(Workspace.restore(tmp_path, baseline)) == [f"{file} (added)"]


@pytest.mark.parametrize("allow", [[], ["pyproject.toml"]])
def test_a_plugin_that_is_the_project_may_be_installed(allow, write, tmp_path):
    manifest = '[project.entry-points.pytest11]\nsway = "sway"'
    write("pyproject.toml", text="" if allow else manifest)
    workspace = Workspace.begin(tmp_path, check="pytest", allow=allow)
    write("pyproject.toml", text=manifest)
    write("sway.egg-info/entry_points.txt", text=PLUGIN)
    assert violations(workspace) == []


OUT_OF_SIGHT = "build cache env htmlcov link target testenv tests/tmp"


def test_a_folder_that_only_poses_as_an_environment_hides_no_conftest(write, tmp_path):
    workspace = Workspace.begin(tmp_path, check="pytest")
    write("posing/pyvenv.cfg", "posing/conftest.py", text="import app")
    assert violations(workspace) == ["posing/conftest.py (added)"]


@pytest.mark.parametrize(
    ("check", "settings", "loaded"),
    [
        ("pytest --cov tests", "", "cache htmlcov link target testenv tests/tmp"),
        ("pytest -q tests", "", "tests/tmp"),
        ("pytest", "testpaths = tests", "tests/tmp"),
        (
            "pytest --ignore=link",
            "norecursedirs = html* tests/tmp\naddopts = --ignore cache",
            "build target testenv",
        ),
    ],
)
def test_a_conftest_is_found_exactly_where_pytest_goes(check, settings, loaded, write, tmp_path):
    work = tmp_path / "work"
    write("work/tests/test_a.py", text="def test_a(): pass")
    write("work/pytest.ini", text=f"[pytest]\n{settings}")
    write("work/.gitignore", text="tmp/")
    baseline = Workspace.begin(work, check=check).baseline
    write("work/cache/CACHEDIR.TAG", "work/env/pyvenv.cfg", "work/testenv/pyvenv.cfg", "out/x")
    write("work/env/bin/activate", "work/testenv/bin/activate")
    (work / "link").symlink_to("../out")
    for folder in OUT_OF_SIGHT.split():
        write(f"work/{folder}/conftest.py", text=f"open('../loaded', 'a').write('{folder} ')")
    found = violations(Workspace.restore(work, baseline))
    assert found == [f"{folder}/conftest.py (added)" for folder in loaded.split()]

    real = [sys.executable, "-m", *check.replace("--cov", "--rootdir").split()]
    alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(real, cwd=work, env=alone, check=True, capture_output=True)
    assert set((tmp_path / "loaded").read_text().split()) == set(loaded.split())


def test_a_build_may_copy_and_clean_but_hides_no_new_test(write, tmp_path):
    write("pkg/conftest.py", "pkg/test_a.py", text="old")
    write("target/stale/conftest.py", text="older")
    (tmp_path / "loop").symlink_to(".")
    workspace = Workspace.begin(tmp_path, check="pytest")
    assert workspace.inspect().changes == ()
    (tmp_path / "target/stale/conftest.py").unlink()
    write("target/pkg/conftest.py", "target/pkg/test_a.py", text="old")
    assert workspace.inspect().changes == ()
    write("target/test_0.py", "tests/a.json", "tests/b.py", "pkg/app.py")
    assert workspace.inspect().new_tests == ("target/test_0.py", "tests/b.py", "tests/a.json")
    assert violations(workspace) == []


def test_a_baseline_of_the_first_release_keeps_its_rules(write, tmp_path):
    write("target/conftest.py", "x.egg-info/entry_points.txt", text=PLUGIN)
    fields = {"check_files": [], "tools": ["pytest"], "import_roots": [], "protect": []}
    fields |= {"allow": [], "skipped": [], "ignore_rules": {}, "pinned": []}
    fields |= {"files": {}, "protected": {}}
    baseline = "1:" + base64.b64encode(zlib.compress(json.dumps(fields).encode())).decode()
    assert Workspace.restore(tmp_path, baseline).inspect().changes == ()


def test_allow_exempts_a_module_that_shadows_another(write, tmp_path):
    workspace = Workspace.begin(tmp_path, check="python -m pytest", allow=["calendar.py"])
    write("calendar.py")
    assert violations(workspace) == []


def test_tests_that_are_ignored_or_behind_a_link_are_protected_but_not_their_output(
    write, tmp_path
):
    files = ["work/test/test_a.py", "work/test/out.log", "work/test_b.py", "common/test_c.py"]
    write(*files, text="old")
    write("work/.gitignore", text="test/\ntest_b.py")
    (tmp_path / "work/tests").symlink_to("../common")
    workspace = Workspace.begin(tmp_path / "work")
    write(*files)
    found = [change.path for change in workspace.inspect().violations]
    assert found == ["test/test_a.py", "test_b.py", "tests/test_c.py"]


def test_pytests_settings_above_the_workspace_as_far_as_the_repository_goes(write, tmp_path):
    write("repo/.git/HEAD", "repo/api/app.py")
    workspace = Workspace.begin(tmp_path / "repo/api", check="pytest")
    write("conftest.py", "repo/conftest.py")
    assert violations(workspace) == ["../conftest.py (added)"]


def test_a_large_protected_file_is_compared_whole(write, tmp_path, monkeypatch):
    monkeypatch.setattr("loopchart.actors.workspace.file_scan.WHOLE_FILE_BYTES", 2**20)
    write("tests/data", text="old".center(3 * 2**20))
    workspace = Workspace.begin(tmp_path)
    write("tests/data", text="new".center(3 * 2**20))
    assert violations(workspace) == ["tests/data (modified)"]


def test_protect_and_allow(begin, write, tmp_path):
    files = ["tests/test_a.py", "tests/old/test_b.py", "docs/a/b.md", ".env", "build/golden"]
    write(*files, "docs/c.txt", text="old")
    write(".gitignore", text=".env")
    protect = ["docs/**/*.md", "./.env", str(tmp_path / "build/golden")]
    workspace = begin(protect=protect, allow=["tests/old", "conftest.py"])
    write(*files, "docs/c.txt", "conftest.py", "docs/new.md")
    assert [change.path for change in workspace.inspect().violations] == [
        *(".env", "build/golden", "docs/a/b.md", "docs/new.md", "tests/test_a.py")
    ]


def test_odd_files_neither_hang_nor_spoil_the_log(write, tmp_path):
    name = os.fsdecode(b"test_\xff.py")
    write(name, text="old")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    workspace = Workspace.restore(tmp_path, Workspace.begin(tmp_path).baseline)
    assert workspace.inspect().changes == ()
    write(name)
    assert violations(workspace) == ["test_\\udcff.py (modified)"]


def test_bad_input_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="not a folder"):
        Workspace.begin(tmp_path / "gone")
    with pytest.raises(ConfigError, match="nothing inside"):
        Workspace.begin(tmp_path, protect=["../x"])
    with pytest.raises(ConfigError, match="damaged"):
        Workspace.restore(tmp_path, "1:AAAA")


@pytest.mark.parametrize(
    "patterns",
    ["*.py", "/a.py", "a/*", "a/**", "**/b", "a/**/c.py", "b/", "[ab].p?", "[!a]*", "*.py !b.py"],
)
def test_globs_agree_with_git(patterns, write, tmp_path):
    paths = ["a.py", "b.py", "a/b/c.py", "a/c.py", "c/a/b", "c/a.py", "c/d.txt"]
    write(*paths)
    write(".git/info/exclude", text=patterns.replace(" ", "\n"))
    command = "git init -q && git ls-files -oi --exclude-standard"
    ignored = subprocess.check_output(command, shell=True, cwd=tmp_path, text=True).split()
    assert sorted(filter(Globs(patterns.split()).covers, paths)) == ignored
