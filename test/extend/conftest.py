import pytest
from helpers.plugins import TOY, installed

from abele.dialects.plugins import load_plugins


@pytest.fixture
def toy(in_tmp_path):
    with installed(TOY):
        load_plugins()
        yield
