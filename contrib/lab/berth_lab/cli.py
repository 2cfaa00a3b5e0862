"""The commands of `lab`. It exits 2 for bad usage and 1 for any other failure of its own."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from . import LabError, enter, hfi, host, state
from .spec import LOGS, MAX_NODES, Node, Spec

_MAX_CPUS = 1024
Arguments = argparse.Namespace


def _number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text) or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return int(text)

    return parse


def _numbers(low: int, high: int) -> Callable[[str], list[int]]:
    return lambda text: [*map(_number(low, high), text.split(","))]


def _nodes(args: Arguments) -> list[Node]:
    lists = {"--cpus": args.cpus, "--hfis": args.hfis, "--contexts": args.contexts}
    count = args.nodes or max(2, *map(len, lists.values()))
    for option, values in lists.items():
        if len(values) > min(count, MAX_NODES):
            args.error(f"{option} has {len(values)} values for {min(count, MAX_NODES)} nodes")
    nodes = []
    for number in range(count):
        cpus, hfis, contexts = (values[min(number, len(values) - 1)] for values in lists.values())
        nodes.append(Node(number, cpus, hfis, contexts, f"n{number}" not in args.no_plugin_on))
    for name in set(args.no_plugin_on) - {node.name for node in nodes}:
        args.error(f"--no-plugin-on: there is no node {name!r}")
    return nodes


def _up(args: Arguments) -> int:
    from .boot import boot  # The other commands start sooner without it.

    nodes = _nodes(args)
    host.check_packages()
    berth = host.find_berth(args.prefix, not args.no_plugin, any(node.hfis for node in nodes))
    spec = Spec(
        nodes=nodes,
        users=host.users(),
        admin=host.admin().name,
        berth=berth,
        plugin_words=" ".join(args.plugin).split(),
        slurm_lines=[line for text in args.conf for line in text.splitlines()],
        conf_files={path.name: path.read_bytes() for path in args.conf_file},
        visible=[folder for folder in (host.HOME, berth.root) if folder.exists()],
    )
    try:
        owner = os.pidfd_open(args.owner) if args.owner else None
    except ProcessLookupError:
        args.error(f"--owner: there is no process {args.owner}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lock = state.claim()
    try:
        boot(spec, lock, owner, lambda pid: state.record(lock, pid, spec))
    except BaseException:
        state.remove()
        raise
    return 0


def _down(args: Arguments) -> int:
    if lab := state.find():
        state.end(lab)
    else:
        print(f"lab: no lab is up in {state.folder()}", file=sys.stderr)
        if not (state.folder() / "lab.json").exists():
            return 0
    state.remove()
    return 0


def _command(args: Arguments) -> list[str]:
    words: list[str] = args.command[args.command[:1] == ["--"] :]
    if not words or not words[0]:
        args.error("a command is required")
    return words


def _exec(args: Arguments) -> int:
    command, lab = _command(args), state.running()
    if args.user > len(lab.users):
        raise LabError("only a lab that root started has a second user")
    return enter.run(lab, None, lab.users[args.user - 1], command)


def _on(args: Arguments) -> int:
    command, lab = _command(args), state.running()
    return enter.run(lab, None if args.node == "head" else lab.node(args.node), None, command)


def _contexts(args: Arguments) -> int:
    lab = state.running()
    node = lab.node(args.node)
    devices = [lab.path(hfi.device_file(node, unit)) for unit in range(node.hfis)]
    counts = [hfi.contexts_in_use(device, node.contexts) for device in devices]
    print(*(counts if args.each else [sum(counts)]))
    return 0


def _hfi_link(lab: state.Running, args: Arguments) -> Path:
    node = lab.node(args.node)
    links = {link.name: link for link in lab.path(hfi.class_folder(node)).glob("*")}
    if args.hfi not in links:
        known = ", ".join(sorted(links)) or "none"
        raise LabError(f"{node.name} has no HFI {args.hfi!r}: it has {known}")
    return links[args.hfi]


def _port(args: Arguments) -> int:
    lab = state.running()
    hfi.set_port(lab.path(_hfi_link(lab, args).readlink()), args.state)
    return 0


def _rename(args: Arguments) -> int:
    if not re.fullmatch(r"\w[\w.-]{0,62}", args.name):
        args.error(f"{args.name!r} cannot be a device's name")
    link = _hfi_link(state.running(), args)
    if link.with_name(args.name).is_symlink():
        raise LabError(f"{args.node} already has an HFI named {args.name}")
    link.rename(link.with_name(args.name))
    return 0


def _restart(args: Arguments) -> int:
    from .daemons import restart_slurmd

    lab = state.running()
    node = lab.node(args.node)

    def restart() -> int:
        os.umask(0o022)
        restart_slurmd(node)
        return 0

    return enter.call(lab, node, restart)


def _log(args: Arguments) -> int:
    folder = state.running().path(LOGS)
    # A daemon with a log file repeats it on stderr, but without the times and its children's lines.
    logs = {path.stem: path for kind in ("*.out", "*.log") for path in folder.glob(kind)}
    if args.name not in logs:
        raise LabError(f"there is no log {args.name!r}: try {', '.join(sorted(logs))}")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.stdout.buffer.write(logs[args.name].read_bytes())
    return 0


def _add_up_options(up: argparse.ArgumentParser) -> None:
    up.epilog = "A LIST such as 6,20 gives a value for each node, and its last value repeats."
    up.add_argument(
        "--nodes",
        type=_number(1, MAX_NODES),
        metavar="N",
        help="nodes, named n0, n1, ... (default: 2, or as many as the longest LIST)",
    )
    for option, low, high, default, meaning in (
        ("--cpus", 1, _MAX_CPUS, "16", "CPUs that a node claims"),
        ("--contexts", 0, hfi.MAX_CONTEXTS, "16", "contexts of each of a node's HFIs"),
        ("--hfis", 0, hfi.MAX_HFIS, "1", "HFIs in a node"),
    ):
        text = f"{meaning} (default: {default})"
        up.add_argument(
            option, type=_numbers(low, high), default=default, metavar="LIST", help=text
        )
    plugin = up.add_mutually_exclusive_group()
    plugin.add_argument("--no-plugin", action="store_true", help="run Slurm without Berth")
    for group, option, kind, metavar, meaning in (
        (plugin, "--plugin", str, "'KEY=VALUE ...'", "Berth's keys in plugstack.conf"),
        (up, "--no-plugin-on", str, "NODE", "a node that lacks the plugin"),
        (up, "--conf", str, "LINE", "a line for slurm.conf, which replaces the lab's own"),
        (up, "--conf-file", Path, "FILE", "a file to copy into /etc/slurm"),
    ):
        text = f"{meaning} (may be repeated)"
        group.add_argument(
            option, action="append", type=kind, default=[], metavar=metavar, help=text
        )
    up.add_argument("--prefix", type=Path, metavar="DIR", help="use the Berth installed in DIR")
    up.add_argument(
        "--owner", type=_number(1, 2**22), metavar="PID", help="end when process PID does"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lab",
        description="A private Slurm cluster with emulated Omni-Path HFIs.",
        epilog="LAB_DIR names the lab's state folder, and BERTH_BUILD the build that it uses.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, action: Callable[[Arguments], int], meaning: str, *operands: str
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=meaning, description=meaning, allow_abbrev=False)
        command.set_defaults(action=action, error=command.error)
        for operand in operands:
            rest = argparse.REMAINDER if operand == "command" else None
            command.add_argument(operand, metavar=operand.upper(), nargs=rest)
        return command

    _add_up_options(add("up", _up, "start a lab"))
    add("exec", _exec, "run a command on the head, as an ordinary user", "command").add_argument(
        "--user", type=_number(1, 2), default=1, metavar="1|2", help="which user (default: 1)"
    )
    add("on", _on, "run a command as root on a node, or on `head`", "node", "command")
    add("contexts", _contexts, "print how many contexts are in use on a node", "node").add_argument(
        "--each", action="store_true", help="one number for each HFI"
    )
    add("port", _port, "set the state of an HFI's port", "node", "hfi").add_argument(
        "state", choices=list(hfi.PORT_STATES)
    )
    add("rename", _rename, "rename an HFI, as udev may", "node", "hfi", "name")
    add("restart", _restart, "restart a node's slurmd", "node")
    add("log", _log, "print the log of a node, slurmctld, munged, driver or syslog", "name")
    add("down", _down, "end the lab")
    return parser


def main(words: list[str]) -> int:
    args = _parser().parse_args(words)
    try:
        return int(args.action(args))
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
    except OSError as error:
        print(
            "lab:",
            *filter(None, [error.filename and f"{error.filename}:"]),
            error.strerror,
            file=sys.stderr,
        )
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1
