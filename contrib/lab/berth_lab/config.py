"""The text of the lab's configuration files. No I/O."""

from pathlib import Path

from .spec import HEAD, HEAD_ADDRESS, LOGS, NODE_TMP, SHARED, Node, Spec

MUNGE = Path("/run/munge")  # Each machine's own.
MUNGE_KEY = SHARED / "munge.key"
CONTROLLER_PORT, SLURMD_PORT = 6817, 6818
SLURMD_PID_FILE = "/run/slurmd.pid"

# Ranks outnumber real cores, so they yield. Session folders are named by host and process id,
# which repeat from lab to lab, so they stay out of the shared /tmp.
OPEN_MPI_DEFAULTS = {
    "openmpi-mca-params.conf": f"\nmpi_yield_when_idle = 1\norte_tmpdir_base = {NODE_TMP}\n",
    "prte-mca-params.conf": f"\nprte_tmpdir_base = {NODE_TMP}\n",  # Open MPI 5's mpirun.
}


def _defaults(spec: Spec) -> list[str]:
    return [
        "ClusterName=lab",
        f"SlurmctldHost={HEAD}",
        f"SlurmctldPort={CONTROLLER_PORT}",
        f"SlurmdPort={SLURMD_PORT}",
        f"SlurmUser={spec.admin}",
        f"SlurmdUser={spec.admin}",
        f"StateSaveLocation={SHARED}/controller",
        "SlurmctldPidFile=/run/slurmctld.pid",
        f"SlurmctldLogFile={LOGS}/slurmctld.log",
        f"SlurmdPidFile={SLURMD_PID_FILE}",
        f"SlurmdLogFile={LOGS}/%n.log",
        "SlurmdSpoolDir=/run/slurmd",
        f"TmpFS={NODE_TMP}",
        "SlurmdParameters=config_overrides",  # A node may claim CPUs that the machine lacks.
        "ProctrackType=proctrack/linuxproc",
        "SelectType=select/cons_tres",
        "SelectTypeParameters=CR_Core",
        # Only the backfill scheduler starts heterogeneous batch jobs.
        "SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1",
        "MessageTimeout=60",  # All daemons may share a few busy cores.
        "KillWait=5",
        "ReturnToService=2",
        "MailProg=/bin/true",
        "GresTypes=hfi",
        "PartitionName=debug Nodes=ALL Default=YES",
    ]


def _subject(line: str) -> str:
    """What a line sets. A later line with the same subject replaces it."""
    first = "".join(line.lower().split()[:1])
    return first if first.startswith("partitionname=") else first.partition("=")[0]


def _node_line(node: Node) -> str:
    sockets = 1 if node.cpus % 2 else 2
    contexts = node.hfis * node.contexts
    return (
        f"NodeName={node.name} Sockets={sockets} CoresPerSocket={node.cpus // sockets}"
        f" ThreadsPerCore=1 RealMemory=65536{f' Gres=hfi:{contexts}' if contexts else ''}"
    )


def slurm_files(spec: Spec, plugin: str | None) -> dict[str, bytes]:
    """The contents of /etc/slurm, by name."""
    replaced = {_subject(line) for line in spec.slurm_lines}
    lines = {
        "slurm.conf": [
            *map(_node_line, spec.nodes),
            *(line for line in _defaults(spec) if _subject(line) not in replaced),
            *spec.slurm_lines,
        ],
        "gres.conf": [
            f"NodeName={node.name} Name=hfi Count={node.hfis * node.contexts} Flags=CountOnly"
            for node in spec.nodes
            if node.hfis * node.contexts
        ],
        # With cgroup/v2, slurmd would ask the machine's systemd for a scope.
        "cgroup.conf": ["CgroupPlugin=cgroup/v1"],
        "plugstack.conf": [" ".join(["optional", plugin, *spec.plugin_words])] if plugin else [],
    }
    return {
        name: "".join(f"{line}\n" for line in text).encode(errors="surrogateescape")
        for name, text in lines.items()
    } | spec.conf_files


def hosts(nodes: list[Node]) -> str:
    named = [("127.0.0.1", "localhost"), (HEAD_ADDRESS, HEAD)]
    named += [(node.address, node.name) for node in nodes]
    return "".join(f"{address} {name}\n" for address, name in named)


def _mac(address: str) -> str:
    return "02:00:" + bytes(map(int, address.split("."))).hex(":")


def _interface(address: str, nodes: list[Node]) -> list[str]:
    # Learned neighbours count against one small limit for the whole machine, which 33 nodes
    # that all talk to each other would pass. Permanent ones do not count.
    peers = {HEAD_ADDRESS, *(node.address for node in nodes)} - {address}
    return [
        "link set lo up",
        f"link set eth0 address {_mac(address)} addrgenmode none",
        f"address add {address}/24 broadcast + dev eth0",
        "link set eth0 up",
        *(f"neighbour replace {peer} lladdr {_mac(peer)} dev eth0 nud permanent" for peer in peers),
    ]


def head_network(nodes: list[Node], pids: list[int]) -> list[str]:
    """Commands of ip(8): a bridge, with a cable to each node's process."""
    commands = ["link add eth0 type bridge"]
    for node, pid in zip(nodes, pids, strict=True):
        commands += [
            f"link add to-{node.name} type veth peer name eth0 netns {pid}",
            f"link set to-{node.name} addrgenmode none",
            f"link set to-{node.name} master eth0 up",
        ]
    return commands + _interface(HEAD_ADDRESS, nodes)


def node_network(node: Node, nodes: list[Node]) -> list[str]:
    return _interface(node.address, nodes)
