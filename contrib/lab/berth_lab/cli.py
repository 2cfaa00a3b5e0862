"""The command line of `lab`. It exits 2 for bad usage and 1 for any other failure of its own."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from . import LabError, commands, hfi
from .spec import MAX_NODES

_MAX_CPUS = 1024


def _number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text) or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return int(text)

    return parse


def _numbers(low: int, high: int) -> Callable[[str], list[int]]:
    return lambda text: [*map(_number(low, high), text.split(","))]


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
        "--slurm",
        type=Path,
        default=os.environ.get("LAB_SLURM") or None,
        metavar="PREFIX",
        help="use the Slurm installed in PREFIX (default: LAB_SLURM, or the machine's own)",
    )
    up.add_argument(
        "--owner", type=_number(1, 2**22), metavar="PID", help="end when process PID does"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lab",
        description="A private Slurm cluster with emulated Omni-Path HFIs.",
        epilog="LAB_DIR names the lab's state folder, and BERTH_BUILD the build that it uses.",
    )
    choices = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, action: Callable[[argparse.Namespace], int], meaning: str, *operands: str
    ) -> argparse.ArgumentParser:
        command = choices.add_parser(name, help=meaning, description=meaning, allow_abbrev=False)
        command.set_defaults(action=action, error=command.error)
        for operand in operands:
            if operand == "command":
                command.add_argument(operand, metavar="CMD", nargs=argparse.REMAINDER)
            else:
                command.add_argument(operand, metavar=operand.upper())
        return command

    _add_up_options(add("up", commands.up, "start a lab"))
    add(
        "exec", commands.execute, "run a command on the head, as an ordinary user", "command"
    ).add_argument(
        "--user", type=_number(1, 2), default=1, metavar="1|2", help="which user (default: 1)"
    )
    add("on", commands.on, "run a command as root on a node, or on `head`", "node", "command")
    add(
        "contexts", commands.contexts, "print how many contexts are in use on a node", "node"
    ).add_argument("--each", action="store_true", help="one number for each HFI")
    add("port", commands.port, "set the state of an HFI's port", "node", "hfi").add_argument(
        "state", choices=list(hfi.PORT_STATES)
    )
    add("rename", commands.rename, "rename an HFI, as udev may", "node", "hfi", "name")
    add("restart", commands.restart, "restart a node's slurmd", "node")
    add("log", commands.log, "print the log of a node, slurmctld, munged, driver or syslog", "name")
    add("down", commands.down, "end the lab")
    return parser


def main(words: list[str]) -> int:
    args = _parser().parse_args(words)
    try:
        return int(args.action(args))
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        print(f"lab: {subject}{error.strerror}", file=sys.stderr)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1
