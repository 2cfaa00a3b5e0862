"""Spack's recipe for libberth and its libfabric provider.

The plugin belongs with Slurm, in the system's own packages. So does the claim hook, which the
plugin looks for beside its own helpers.
"""

# Spack's names come from its one import, and are typed only inside Spack.
# ruff: noqa: F403, F405
# mypy: ignore-errors
from spack.package import *


class Libberth(CMakePackage):
    """Opens PSM2 and verbs endpoints inside the reservation of a Slurm job step."""

    license("BSD-2-Clause")

    # `spack dev-build` takes the sources from a checkout.
    version("0.1.0")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.20:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("scdoc", type="build")
    depends_on("fmt@9:")
    depends_on("libfabric@1.17:")
    depends_on("opa-psm2")
    depends_on("pmix@4:")
    depends_on("rdma-core")
    depends_on("tl-expected", type="build")

    # The project is configured as a whole, so these must be found. libberth links none of them.
    for name in (
        "asio",
        "cli11",
        "elfutils",
        "hwloc@2:",
        "libsodium",
        "nlohmann-json@3.9:",
        "slurm",
    ):
        depends_on(name, type="build")

    conflicts("%gcc@:10", msg="Berth needs C++20")
    requires("target=x86_64:", msg="libpsm2 exists only for x86-64")

    build_targets = ["libberth", "man"]

    def cmake_args(self):
        return [self.define("BERTH_TESTS", False), self.define("BERTH_LAB", False)]

    def install(self, spec, prefix):
        for component in ("library", "development"):
            cmake("--install", self.build_directory, "--component", component)
