"""The emulated driver as a program other than libpsm2 meets it: files, descriptors and ioctls."""

import json
import textwrap

import pytest
from support.lab import OPEN_ENDPOINTS, wait_until

PRELUDE = """
import ctypes, errno, fcntl, json, os, struct, subprocess
libc = ctypes.CDLL(None)
FREE = "/sys/class/infiniband/hfi1_0/nfreectxts"
ASSIGN_CTXT = 0xC01C1BE1

def assign():
    fd = os.open("/dev/hfi1_0", os.O_RDWR)
    fcntl.ioctl(fd, ASSIGN_CTXT, struct.pack("IIHH16s", 6 << 16 | 3, 0, 0, 0, b"key"))
    return fd

def free():
    with open(FREE) as file:
        return int(file.read())

def show(*values):
    print(json.dumps(values))
"""


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(nodes=2, contexts=6, hfis=[2, 0], plugin=None)


def probe(lab, code):
    """Runs Python on n0 with no environment, and returns what it passes to show()."""
    program = PRELUDE + textwrap.dedent(code)
    return json.loads(lab.on("n0", "env", "-i", "/usr/bin/python3", "-c", program).stdout)


def test_sysfs_describes_each_hfi(lab):
    assert lab.on("n0", "ls", "/sys/class/infiniband").stdout.split() == ["hfi1_0", "hfi1_1"]
    folder = "/sys/class/infiniband/hfi1_1"
    names = ["nctxts", "nfreectxts", "ports/1/state", "device/numa_node", "device/local_cpulist"]
    values = lab.on("n0", "cat", *(f"{folder}/{name}" for name in names)).stdout.splitlines()
    assert values[:4] == ["6", "6", "4: ACTIVE", "0"]
    assert values[4].startswith("0")
    assert lab.on("n0", "readlink", f"{folder}/device/driver").stdout.endswith("/hfi1\n")


def test_hwloc_finds_each_hfi_on_the_pci_bus_and_one_on_the_head(lab):
    listings = [lab.on(node, "lstopo-no-graphics", "-v").stdout for node in ("n0", "n1", "head")]
    assert [listing.count("id=8086:24f0") for listing in listings] == [2, 0, 1]


def test_a_node_without_hfis_shows_none_and_preloads_nothing(lab):
    assert lab.on("n1", "test", "-e", "/sys/class/infiniband", check=False).returncode == 1
    assert "libberth-hfi" not in lab.on("n1", "cat", "/proc/self/maps").stdout
    assert lab.command("contexts", "n1").stdout == "0\n"


def test_the_free_count_is_current_through_open_openat_and_fopen(lab):
    counts = probe(
        lab,
        """
        def by_openat():
            folder = os.open(os.path.dirname(FREE), os.O_RDONLY)
            return int(os.read(os.open("nfreectxts", os.O_RDONLY, dir_fd=folder), 9))

        def by_fopen():
            libc.fopen.restype = ctypes.c_void_p
            return int(chr(libc.fgetc(ctypes.c_void_p(libc.fopen(FREE.encode(), b"r")))))

        counts = []
        for read in (free, by_openat, by_fopen):
            fd = assign()
            counts.append(read())
            os.close(fd)
            counts.append(read())
        show(*counts)
        """,
    )
    assert counts == [5, 6] * 3


def test_the_free_count_catches_up_for_a_reader_that_the_library_does_not_see(lab):
    link = lab.new_path()
    link.symlink_to("/sys/class/infiniband/hfi1_0/nfreectxts")
    release = lab.new_path()
    holder = lab.start(OPEN_ENDPOINTS, "--hold", release, node="n0", env={"HFI_UNIT": 0})
    holder.wait_for_output("ok")
    assert lab.on("n0", "cat", link).stdout == "5\n"
    release.touch()
    wait_until(lambda: lab.on("n0", "cat", link).stdout == "6\n")


def test_a_context_lasts_until_the_last_copy_of_its_descriptor_closes(lab):
    counts = probe(
        lab,
        """
        fd = assign()
        copy = os.dup(fd)
        os.close(fd)
        after_dup = free()
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[copy])
        os.close(copy)
        after_fork = free()
        child.communicate()
        show(after_dup, after_fork, free())
        """,
    )
    assert counts == [5, 5, 6]


def test_a_descriptor_of_the_device_shows_its_name_in_proc(lab):
    assert probe(lab, "show(os.readlink(f'/proc/self/fd/{assign()}'))") == ["/dev/hfi1_0"]


def test_a_seccomp_filter_can_refuse_a_context(lab):
    outcome = probe(
        lab,
        """
        rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in [
            (0x20, 0, 0, 24),                    # Load the second argument.
            (0x15, 0, 1, ASSIGN_CTXT),
            (0x06, 0, 0, 0x50000 | errno.EDQUOT),  # Fail.
            (0x06, 0, 0, 0x7FFF0000),            # Allow.
        ]))
        libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(rules)))
        try:
            assign()
        except OSError as error:
            show(errno.errorcode[error.errno], free())
        """,
    )
    assert outcome == ["EDQUOT", 6]
