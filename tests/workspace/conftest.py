import pytest

from tests.workspace.desk import Desk


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path / "work")
    yield desk
    desk.workspace.close()


@pytest.fixture
def repo(desk):
    """A git repository with one commit, which holds `a` and `b`."""
    desk.git("init", "-q", "-b", "main")
    desk.git("config", "user.name", "Test")
    desk.git("config", "user.email", "test@example.invalid")
    desk.files(a="one\n", b="two\n")
    desk.git("add", ".")
    desk.git("commit", "-qm", "First")
    return desk
