"""The provider as a libfabric program sees it. tests/unit/provider/ has its calls one by one.

fabric_threads is described at the top of its source, tests/programs/fabric/threads.cpp.
"""

import os
import re
import subprocess

import pytest
from support.builds import SANITIZER_OPTIONS, build
from support.fabric import PROVIDER_FOLDER, ROUTES
from support.lab import BUILD
from support.pmi import conda_prefix

FI_INFO = "/usr/bin/fi_info"


@pytest.mark.parametrize("owner", [None, "mpich5", "mvapich", "intel"])
def test_each_libfabric_offers_the_provider_only_when_it_is_asked_for(owner):
    """MPICH has conda-forge's libfabric, and MVAPICH and Intel MPI each bring their own."""
    path = conda_prefix(owner) / "lib" if owner else ""
    env = {"LD_LIBRARY_PATH": str(path), "FI_PROVIDER_PATH": f"{PROVIDER_FOLDER}:{path}".strip(":")}
    libraries = subprocess.check_output(["ldd", FI_INFO], env=env, text=True)
    assert f"libfabric.so.1 => {path}/" in libraries

    def offers(*words, **variables):
        listing = subprocess.check_output([FI_INFO, *words], env=env | variables, text=True)
        return re.findall(r"^provider: (\S+)$", listing, re.MULTILINE)

    assert offers("-p", "berth") == offers(FI_PROVIDER="berth") == ["berth"]
    assert "berth" in offers(FI_PROVIDER="tcp,berth")
    for others in offers(), offers(FI_PROVIDER="^udp"):
        assert others and "berth" not in " ".join(others)


def assert_threads_pass(lab, folder, transport, env):
    """`folder` is a build."""
    names = lab.new_path()
    names.mkdir()
    names.chmod(0o777)
    env = env | {
        "FI_PROVIDER_PATH": folder / "lib/berth/fabric",
        "BERTH_TRANSPORTS": ",".join({"shm", transport}),
    }
    shape, _ = ROUTES[transport]
    # libfabric's own psm2 provider leaks its copy of Open MPI's key if it is given this one too.
    program = ["env", "--unset=FI_PSM2_UUID", folder / "tests/bin/fabric_threads"]
    done = lab.run("srun", *shape, *program, names, env=env)
    assert (done.stdout.split(), done.stderr) == (["ok"] * 4, "")


@pytest.mark.parametrize("transport", ROUTES)
def test_threads_share_an_endpoint(lab, transport):
    assert_threads_pass(lab, BUILD, transport, {})


@pytest.mark.extra
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", ["asan", "tsan"])
def test_the_sanitizers_find_nothing(lab, name):
    folder = build(name, "fabric_threads", "provider_test")
    unit = [folder / "tests/bin/provider_test", "--gtest_brief=1"]
    subprocess.run(unit, check=True, env=os.environ | SANITIZER_OPTIONS)
    for transport in ROUTES:
        assert_threads_pass(lab, folder, transport, SANITIZER_OPTIONS)
