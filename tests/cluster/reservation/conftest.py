import pytest


@pytest.fixture(scope="module")
def mixed_lab(start_module_lab):
    return start_module_lab(nodes=2, cpus=16, contexts=[6, 20])


@pytest.fixture
def lab(mixed_lab):
    """Two idle nodes of 16 CPUs, with 6 and 20 contexts, under the default policy."""
    yield mixed_lab
    mixed_lab.cancel_jobs()
