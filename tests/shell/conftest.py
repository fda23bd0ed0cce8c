import os
import shutil
import subprocess

import pytest

from abreast.tools.shell import analyze, environment


@pytest.fixture
def needs():
    def check(program):
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {program}")

    return check


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A workspace with a secret beside it, for a user with no git settings."""
    top = tmp_path.resolve()
    (top / "work/src").mkdir(parents=True)
    (top / "work/a").write_text("one\n")
    (top / "work/src/b.py").write_text("two\n")
    (top / "secret").write_text("secret\n")
    (top / "gitconfig").write_text("[user]\nname = n\nemail = n@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(top / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return top / "work"


@pytest.fixture
def sh(root):
    """Runs a command as the user would, with nothing of abreast's."""
    return lambda command: subprocess.run(["bash", "-ec", command], cwd=root, check=True, capture_output=True)


@pytest.fixture
def run(root):
    """Runs a command in the environment that abreast gives it."""

    def run(command):
        with environment(analyze(command, root), root) as env:
            return subprocess.run(["/bin/bash", "-c", command], cwd=root, env=env, capture_output=True, text=True)

    return run


@pytest.fixture
def repository(root, sh, needs):
    needs("git")
    sh("git init -qb main; git add .; git commit -qm one; echo more >> a; touch -t 200001010000 src/b.py")
    return root
