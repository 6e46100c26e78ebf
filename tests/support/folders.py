"""Real folders and repositories for tests."""

import os
import stat
import subprocess

IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Test"), ("EMAIL", "test@example.org"))
}


def bash(folder, script):
    """Run a script that must succeed, and return its output."""
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | IDENTITY, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return os.fsdecode(done.stdout)


def commit_all(folder):
    bash(folder, "git init -q -b main; git add -A; git commit -q --allow-empty -m start")


def contents(folder, skip=(".git",)):
    """Every file's permissions and bytes, and every link's target."""
    found = {}
    for top, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for name in {*folders, *files}.difference(skip):
            path = os.path.join(top, name)
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                found[os.path.relpath(path, folder)] = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, folder)] = (stat.S_IMODE(mode), file.read())
    return found
