import pytest

from tests.dispatch.support import Shop


@pytest.fixture
def shop():
    return Shop()
