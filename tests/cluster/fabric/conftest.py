import pytest


@pytest.fixture(scope="module")
def module_lab(start_module_lab):
    """Two nodes, with a context for each of their 8 CPUs. A module may define its own."""
    return start_module_lab(nodes=2, cpus=8, contexts=8)


@pytest.fixture
def lab(module_lab):
    yield module_lab
    module_lab.cancel_jobs()
