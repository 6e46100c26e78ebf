"""The other versions of the files on which the judge runs a check."""

from collections.abc import Iterator
from contextlib import contextmanager

from loopchart.actors.judge.mixed_files import is_mixed, with_original_tests
from loopchart.actors.judge.planting import Plant, could_hold_tests, plant_in_script, plant_in_tests
from loopchart.actors.judge.swap import copy_file, digest_of, is_small_file
from loopchart.actors.judge.work import Staged, View, Work, stage


@contextmanager
def as_at_the_start(work: Work, view: View) -> Iterator[Staged]:
    """The old source, with the original tests."""
    with (
        work.staged(work.state.start, work.of_the_agent(view)) as old,
        work.originals(view) as originals,
    ):
        for path in work.state.kept.keys() & originals.paths:
            old.paths.append(path)
            if digest_of(originals.folder, path) is not None:
                copy_file(originals.folder / path, old.folder / path)
            elif digest_of(old.folder, path) is not None:
                (old.folder / path).unlink()
        yield old


@contextmanager
def original_tests(work: Work, view: View, commands: list[str] | None = None) -> Iterator[Staged]:
    """The new source. A test that the command names and that was still to be written stays."""
    files = work.check_files()
    with work.originals(view, commands) as (folder, paths):
        yield Staged(folder, [p for p in paths if not files.is_awaited(work.from_folder(p))])


@contextmanager
def old_code(work: Work, view: View) -> Iterator[Staged]:
    """The old source, with the new tests."""
    with work.staged(work.state.start, changed_source(work, view)) as old:
        for path in filter(is_mixed, list(old.paths)):
            then, now = old.folder / path, work.root / path
            if then.is_file() and is_small_file(now) and not path.endswith(".py"):
                merged = with_original_tests(path, now.read_bytes(), then.read_bytes())
                if merged is not None:
                    stage(old, path, merged, now)
        yield old


def changed_source(work: Work, view: View) -> list[str]:
    holds = work.check_files().holds
    return [path for path in work.of_the_agent(view) if not holds(work.from_folder(path))]


def failures_to_plant(work: Work, view: View, tests: list[str] | None, on_originals: bool) -> Plant:
    """In these tests or, if no test is known, in the check's own script."""
    files = work.check_files(work.state.commands[:1])
    with original_tests(work, view) as originals:

        def read(path: str) -> bytes:
            full = work.from_root(path)
            file = (
                originals.folder if on_originals and full in originals.paths else work.root
            ) / full
            return file.read_bytes() if is_small_file(file) else b""

        if tests is None:
            planted = {path: plant_in_script(path, read(path)) for path in files.scripts}
            return Plant({path: each for path, each in planted.items() if each}, [])
        stored = map(work.from_folder, work.snapshots.files(view.snapshot, [work.state.folder]))
        paths = (
            p for p in stored if could_hold_tests(p) and (p.endswith(".rs") or files.is_test(p))
        )
        return plant_in_tests(tests, paths, read)


@contextmanager
def with_planted(work: Work, view: View, plant: Plant, on_originals: bool) -> Iterator[Staged]:
    with original_tests(work, view) as (folder, paths):
        staged = Staged(folder, paths if on_originals else [])
        for path, content in plant.files.items():
            full = work.from_root(path)
            stage(staged, full, content, work.root / full)
        yield staged
