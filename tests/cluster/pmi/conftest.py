import pytest
from support.pmi import UNEVEN


@pytest.fixture(scope="module")
def module_lab(start_module_lab):
    return start_module_lab(**UNEVEN)


@pytest.fixture
def lab(module_lab):
    yield module_lab
    module_lab.cancel_jobs()
