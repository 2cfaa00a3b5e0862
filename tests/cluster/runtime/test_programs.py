"""berth-bench, the examples, and the library as it is installed."""

import json
import os
import re
import subprocess

import pytest
from support.lab import BIN, BUILD, ROOT
from support.runtime import srun


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(nodes=2, cpus=4, contexts=4)


def output_of(*words, **options):
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


@pytest.mark.parametrize(
    ("test", "key", "size"),
    [
        ("latency", "median_us", 8),
        ("bandwidth", "mb_per_s", 1 << 20),
        ("rate", "messages_per_s", 8),
        ("barrier", "median_us", 8),
    ],
)
def test_the_benchmark_prints_its_figure_as_json(lab, test, key, size):
    report = json.loads(
        lab.run(*srun(1, 3, "berth-bench", test, "--iterations=70", "--json")).stdout
    )
    assert report[key] > 0
    assert (report["size"], report["iterations"], report["transports"]) == (size, 70, "shm")


def test_the_benchmark_names_its_transport(lab):
    done = lab.run(*srun(2, 2, "berth-bench", "latency", "--size=4K", "--iterations=5"))
    assert re.fullmatch(r"latency of 4096 bytes over psm2: [\d.]+ us one way\n", done.stdout)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["speed"], "speed"),
        (["rate", "--iterations=0"], "--iterations"),
        (["rate", "--size=-1"], "--size"),
        (["latency"], "needs two ranks"),
    ],
)
def test_the_benchmark_names_a_bad_argument(words, message):
    done = subprocess.run([BIN / "berth-bench", *words], text=True, capture_output=True)
    assert done.returncode == 2
    assert message in done.stderr


def test_the_c_example_passes_its_counter_round(lab):
    assert lab.run(*srun(2, 4, BUILD / "examples/example-ring")).stdout == "4 hops over shm,psm2\n"


def test_the_library_exports_the_calls_of_its_header_with_versions_and_nothing_else():
    header = (ROOT / "runtime/include/berth.h").read_text()
    declared = set(re.findall(r"^\w.* (berth_\w+)\(", header, re.MULTILINE))
    listing = output_of("nm", "--dynamic", "--defined-only", BUILD / "lib/libberth.so")
    exported = [line.split()[2] for line in listing.splitlines() if line.split()[1] != "A"]
    assert {symbol.partition("@@BERTH_")[0] for symbol in exported} == declared
    assert all("@@BERTH_" in symbol for symbol in exported)
    manual = "".join(page.read_text() for page in (ROOT / "docs/man").glob("*.3.scd"))
    assert [name for name in declared if f"*{name}*(" not in manual] == []


def test_the_library_needs_neither_libpsm2_nor_libibverbs_to_load():
    needed = output_of("readelf", "--dynamic", BUILD / "lib/libberth.so")
    assert "libpmix" in needed
    assert not re.search("psm2|ibverbs", needed)


def test_the_library_cancels_no_thread():
    imported = output_of("nm", "--dynamic", "--undefined-only", BUILD / "lib/libberth.so")
    assert "pthread_setschedparam" in imported
    assert "pthread_cancel" not in imported


def test_a_moved_installation_is_found_by_cmake_and_by_pkg_config(tmp_path):
    for component in ("library", "development"):
        output_of(
            "cmake", "--install", BUILD, "--component", component, "--prefix", tmp_path / "first"
        )
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    ring = next(prefix.rglob("ring.c"))
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(user C)\nfind_package(berth 0.1 REQUIRED)\n"
        f"add_executable(ring {ring})\ntarget_link_libraries(ring berth::berth)\n"
    )
    output_of("cmake", "-S", tmp_path, "-B", tmp_path / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "out")
    assert output_of(tmp_path / "out/ring") == "1 hops over self\n"

    folder = next(prefix.rglob("berth.pc")).parent
    paths = os.environ | {"PKG_CONFIG_PATH": str(folder), "LD_LIBRARY_PATH": str(folder.parent)}
    flags = output_of("pkg-config", "--cflags", "--libs", "berth", env=paths).split()
    output_of("cc", "-std=c99", "-pedantic", "-Werror", ring, *flags, "-o", tmp_path / "ring")
    assert output_of(tmp_path / "ring", env=paths) == "1 hops over self\n"
