"""What each command of `lab` does. Each takes its parsed arguments and returns an exit status."""

import argparse
import os
import re
import signal
import sys
from pathlib import Path

from . import LabError, enter, hfi, host, state
from .spec import LOGS, MAX_NODES, Node, Spec

Arguments = argparse.Namespace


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


def up(args: Arguments) -> int:
    from .boot import boot  # The other commands start sooner without it.

    nodes = _nodes(args)
    slurm = host.find_slurm(args.slurm) if args.slurm else []
    host.check_packages(with_slurm=not slurm)
    berth = host.find_berth(args.prefix, not args.no_plugin, any(node.hfis for node in nodes))
    folders = [berth.root, *host.HOME.glob("[!.]*"), *(folder.parent for folder in slurm)]
    spec = Spec(
        nodes=nodes,
        users=host.users(),
        admin=host.admin().name,
        berth=berth,
        slurm=slurm,
        plugin_words=" ".join(args.plugin).split(),
        slurm_lines=[line for text in args.conf for line in text.splitlines()],
        conf_files={path.name: path.read_bytes() for path in args.conf_file},
        visible=[path for path in folders if path.is_dir()],
    )
    try:
        owner = os.pidfd_open(args.owner) if args.owner else None
    except ProcessLookupError:
        args.error(f"--owner: there is no process {args.owner}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    boot(spec, owner)
    if sys.stdout.isatty():
        print("The lab is up. Try `lab exec sinfo`, and end it with `lab down`.")
    return 0


def down(args: Arguments) -> int:
    if lab := state.find():
        state.end(lab)
    else:
        print(f"lab: no lab is up in {state.folder()}", file=sys.stderr)
    state.remove()
    return 0


def _command(args: Arguments) -> list[str]:
    words: list[str] = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not words or not words[0]:
        args.error("a command is required")
    return words


def execute(args: Arguments) -> int:
    command, lab = _command(args), state.running()
    if args.user > len(lab.users):
        raise LabError("only a lab that root started has a second user")
    return enter.run(lab, None, lab.users[args.user - 1], command)


def on(args: Arguments) -> int:
    command, lab = _command(args), state.running()
    return enter.run(lab, None if args.node == "head" else lab.node(args.node), None, command)


def contexts(args: Arguments) -> int:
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


def port(args: Arguments) -> int:
    lab = state.running()
    hfi.set_port(lab.path(_hfi_link(lab, args).readlink()), args.state)
    return 0


def rename(args: Arguments) -> int:
    if not re.fullmatch(r"\w[\w.-]{0,62}", args.name):
        args.error(f"{args.name!r} cannot be a device's name")
    link = _hfi_link(state.running(), args)
    if link.with_name(args.name).is_symlink():
        raise LabError(f"{args.node} already has an HFI named {args.name}")
    link.rename(link.with_name(args.name))
    return 0


def restart(args: Arguments) -> int:
    from .daemons import restart_slurmd, use_programs

    lab = state.running()
    node = lab.node(args.node)

    def restart() -> int:
        os.umask(0o022)
        use_programs(lab.programs)
        restart_slurmd(node)
        return 0

    return enter.call(lab, node, restart)


def log(args: Arguments) -> int:
    folder = state.running().path(LOGS)
    # A daemon with a log file repeats it on stderr, but without the times and its children's lines.
    logs = {path.stem: path for kind in ("*.out", "*.log") for path in folder.glob(kind)}
    if args.name not in logs:
        raise LabError(f"there is no log {args.name!r}: try {', '.join(sorted(logs))}")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.stdout.buffer.write(logs[args.name].read_bytes())
    return 0
