import pytest


@pytest.fixture(scope="module")
def two_nodes(start_module_lab):
    return start_module_lab(nodes=2, cpus=8, contexts=8)


@pytest.fixture
def lab(two_nodes):
    """Two idle nodes, with a context for each of their 8 CPUs."""
    yield two_nodes
    two_nodes.cancel_jobs()
