"""Berth as its users get it: from packages, or from `cmake --install`, with the build tree gone."""

import ast
import fnmatch
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.lab import MPI_ALLREDUCE, OPEN_ENDPOINTS, ROOT, wait_until
from support.manual import block_with

pytestmark = pytest.mark.timeout(900)  # The first test waits for the build.

VERSION = re.search(r"project\(berth VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
MIXED_NODES = {"nodes": 3, "cpus": 20, "contexts": [6, 20]}
HOOK = "libexec/berth/claim/libpsm2.so.2"
PROVIDER = "berth/fabric/libberth-fi.so"
SPEC = ROOT / "contrib/packaging/berth.spec"


def output(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def run_main_job(lab):
    hello = lab.run("srun", "--berth-pmi", "-N3", "-n50", "berth-hello").stdout
    assert hello.startswith("ok ranks=50 ") and "psm2" in hello
    wait_until(lambda: lab.contexts("n0") == 0)
    assert HOOK in lab.on("n1", "berth", "doctor").stdout


def run_claiming_step(lab):
    release = lab.new_path()
    step = lab.start("srun", "-w", "n0", "-n2", OPEN_ENDPOINTS, "--hold", release)
    step.wait_for_output("ok endpoints=1", 2)
    claims = json.loads(lab.on("n0", "berth", "status", "--json").stdout)["claims"]
    assert [claim["ranks"] for claim in claims] == [2]
    release.touch()
    step.wait(check=True)


def run_mpi_on_the_provider(lab):
    shape = ("-N2", "--ntasks-per-node=2", "--exclusive")
    step = lab.run("srun", "--berth-fabric", *shape, MPI_ALLREDUCE)
    assert (step.stdout, step.stderr) == ("ok ranks=4 sum=10\n", "")
    assert PROVIDER in lab.on("n1", "berth", "doctor").stdout


def test_cmake_installs_a_berth_that_runs_the_main_job_and_that_others_can_link(built, start_lab):
    lab = start_lab(prefix=built.prefix, **MIXED_NODES)
    assert lab.run("sh", "-c", "command -v berth").stdout.strip() == str(built.prefix / "bin/berth")
    run_main_job(lab)
    run_claiming_step(lab)
    run_mpi_on_the_provider(lab)

    examples, build = built.prefix / "share/doc/berth/examples", lab.folder / "consumer"
    source = Path(__file__).with_name("consumer")
    settings = f"-DCMAKE_PREFIX_PATH={built.prefix}", f"-DEXAMPLES={examples}"
    output("cmake", "-S", source, "-B", build, *settings)
    output("cmake", "--build", build)
    (file,) = built.prefix.rglob("berth.pc")
    flags = output("pkg-config", "--cflags", "--libs", file).split()
    output("cc", "-o", build / "by-pkg-config", examples / "ring.c", *flags)
    for program, env in (("ring", {}), ("by-pkg-config", {"LD_LIBRARY_PATH": file.parents[1]})):
        lab.run("srun", "--berth-pmi", "-N2", "-n4", build / program, env=env)


def test_the_packages_are_clean_under_lintian(built):
    (changes,) = built.folder.glob("*.changes")
    assert f"_{VERSION}_" in changes.name
    words = ["lintian", "--allow-root", "--fail-on", "error,warning", changes]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_plugins_package_is_tied_to_slurms_release(built):
    (package,) = built.folder.glob("berth_*.deb")
    release = re.search(r"\d+\.\d+", output("dpkg-query", "-W", "-f=${Version}", "slurmd"))[0]
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert f"slurm-wlm-basic-plugins (>= {release})" in depends
    assert f"slurm-wlm-basic-plugins (<< {release}.999)" in depends


def test_the_deb_has_the_claim_hook_and_does_not_pass_for_libpsm2(built, tmp_path):
    (package,) = built.folder.glob("berth_*.deb")
    output("dpkg-deb", "--raw-extract", package, tmp_path / "berth")
    assert (tmp_path / "berth/usr" / HOOK).is_file()
    assert {file.name for file in (tmp_path / "berth/DEBIAN").iterdir()} == {"control", "md5sums"}
    assert output("dpkg-deb", "--field", package, "Provides").strip() == ""


def test_the_librarys_deb_has_the_provider_and_its_man_page(built):
    (package,) = built.folder.glob("libberth0_*.deb")
    files = output("dpkg-deb", "--contents", package)
    assert f"/{PROVIDER}\n" in files and "/man7/fi_berth.7.gz\n" in files
    assert "libfabric1" in output("dpkg-deb", "--field", package, "Depends")


def next_version_of(package, folder):
    output("dpkg-deb", "--raw-extract", package, folder / "next")
    control = folder / "next/DEBIAN/control"
    control.write_text(control.read_text().replace(f"Version: {VERSION}", f"Version: {VERSION}.1"))
    output("dpkg-deb", "-Znone", "--build", folder / "next", folder / "next.deb")
    return folder / "next.deb"


def test_an_admin_installs_turns_on_upgrades_under_running_steps_and_removes(
    built, machine, start_lab
):
    debians_own = machine.shell("cat /etc/slurm/plugstack.conf")
    assert machine.shell("ls /etc/slurm/plugstack.conf.d") == ""
    assert "SYNOPSIS" in machine.shell("zcat /usr/share/man/man8/spank_berth.8.gz")
    assert "berth_wait_all" in machine.shell("zcat /usr/share/man/man3/berth_send.3.gz")
    lab = start_lab(
        prefix="/usr", plugin=None, files={"plugstack.conf": debians_own}, **MIXED_NODES
    )

    def as_admin(script):
        lab.on("head", "bash", "-c", f'sudo() {{ "$@"; }}; set -e\n{script}')

    def is_active():
        return "--hfi-contexts" in lab.run("srun", "--help").stdout

    def grants():
        return json.loads(lab.on("n0", "berth", "status", "--json").stdout)["steps"]

    as_admin("mkdir /etc/slurm/plugstack.conf.d")
    assert not is_active()
    as_admin(block_with("rollout.md", "mode=observe"))
    assert is_active()
    as_admin("sed -i s/observe/manage/ /etc/slurm/plugstack.conf.d/berth.conf")
    run_main_job(lab)
    run_claiming_step(lab)
    run_mpi_on_the_provider(lab)
    assert "/berth/" not in machine.shell("/sbin/ldconfig && /sbin/ldconfig --print-cache")

    release, proceed = lab.new_path(), lab.new_path()
    step = "srun --overlap --berth-pmi -N2 --ntasks-per-node=4 --hfi-contexts=4"
    script = f"""
        {step} {MPI_ALLREDUCE} {release} & first=$!
        until [ -e {proceed} ]; do sleep 0.1; done
        {step} --berth-wait=0 true; echo "second step: $?"
        {step} {MPI_ALLREDUCE} && wait $first
    """
    job = lab.submit(script, "--exclusive", "-w", "n[0-1]")
    job.wait_for_output("ok ranks=8")
    before = grants()
    assert [step["contexts"] for step in before] == [4]

    (package,) = built.folder.glob("berth_*.deb")
    inode = "stat -c %i /usr/libexec/berth/berth-keeper"
    old_keeper = machine.shell(inode)
    machine.shell(f"dpkg -i {next_version_of(package, lab.folder)}")
    assert lab.on("n0", *inode.split()).stdout != old_keeper
    assert grants() == before
    assert lab.contexts("n0") == 4

    proceed.touch()
    job.wait_for_output("second step: 75")
    release.touch()
    assert job.wait(check=True).stdout.count("ok ranks=8") == 2
    wait_until(lambda: not grants() and lab.contexts("n0") == 0)

    turn_off, remove = block_with("rollout.md", "apt-get remove").splitlines()
    as_admin(turn_off)
    machine.shell(remove)
    assert not is_active()
    lab.run("srun", "-N3", "true")


def test_the_rpm_spec_parses_and_lists_every_installed_file(built):
    spec = output(
        "rpmspec",
        "--parse",
        "-D",
        "_libdir /usr/lib",
        "-D",
        "_docdir /usr/share/doc",
        SPEC,
    )
    assert re.search(rf"^Version: +{VERSION}$", spec, re.MULTILINE)
    listed = spec.partition("%files")[2].splitlines()
    patterns = [re.sub("/$", "/*", line) for line in listed if line.startswith("/usr/")]
    files = [
        f"/usr/{path.relative_to(built.prefix)}".replace("x86_64-linux-gnu/", "").replace(
            "-wlm", ""
        )
        for path in built.prefix.rglob("*")
        if not path.is_dir()
    ]
    assert [f for f in files if not any(fnmatch.fnmatch(f, pattern) for pattern in patterns)] == []
    assert [pattern for pattern in patterns if not fnmatch.filter(files, pattern)] == []


def rpm_provides(preamble, prefix, folder):
    """What an rpm of the installed helpers provides, under that beginning of a spec."""
    root = folder / "root"
    shutil.copytree(prefix / "libexec", root / "usr/libexec")
    (root / "usr" / HOOK).chmod(0o755)  # As CMake installs it on Rocky.
    (folder / "spec").write_text(preamble + "%description\n%files\n%{_libexecdir}/berth/\n")
    macros = ["-D", f"_topdir {folder}", "-D", f"_dbpath {folder}/db"]
    output("rpmbuild", "-bb", "--nodeps", *macros, "--buildroot", root, folder / "spec")
    (package,) = folder.glob("RPMS/*/*.rpm")
    return output("rpm", *macros, "--query", "--provides", "--package", package)


def test_only_the_specs_filter_keeps_the_rpm_from_passing_for_libpsm2(built, tmp_path):
    preamble = SPEC.read_text().partition("%description")[0]
    assert "libpsm2" not in rpm_provides(preamble, built.prefix, tmp_path / "filtered")
    unfiltered = preamble.replace("__provides_exclude_from", "unused")
    assert "libpsm2.so.2" in rpm_provides(unfiltered, built.prefix, tmp_path / "unfiltered")


def test_the_spack_recipe_is_python_and_has_this_version():
    recipe = (ROOT / "contrib/packaging/spack/packages/libberth/package.py").read_text()
    assert f"version('{VERSION}')" in ast.unparse(ast.parse(recipe))
