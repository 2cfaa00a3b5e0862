"""node_fault.py FAULT RELEASE: as root on a lab's node, says "up" and keeps a fault up until the
path RELEASE exists.

    lock      the ledgers' locks are held
    file      the ledgers' lock files, node.json and the promises cannot be opened, and opens wait
    folder    the state folder is a file system that never answers
    syslog    /dev/log is a socket whose queue is full
"""

import contextlib
import ctypes
import fcntl
import glob
import os
import signal
import socket
import sys
import time

STATE = "/run/berth"
LOCKS = [f"{STATE}/lock", f"{STATE}/observe/lock"]
MNT_DETACH = 2
libc = ctypes.CDLL(None, use_errno=True)


def lock(undo):
    for path in LOCKS:
        fcntl.flock(undo.enter_context(open(path, "a")), fcntl.LOCK_EX)


def file(undo):
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    for path in [*LOCKS, *glob.glob(f"{STATE}/node.json"), *glob.glob(f"{STATE}/ledger/*.job")]:
        # A lease is given only on a file that nobody has open, and a promise may have gone.
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            fd = os.open(path, os.O_RDONLY | (os.O_CREAT if path in LOCKS else 0), 0o600)
            undo.callback(os.close, fd)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)


def folder(undo):
    os.mknod("/dev/fuse", 0o20600, os.makedev(10, 229))
    undo.callback(os.unlink, "/dev/fuse")
    fd = os.open("/dev/fuse", os.O_RDWR)
    undo.callback(os.close, fd)
    options = f"fd={fd},rootmode=40755,user_id=0,group_id=0,allow_other"
    if libc.mount(b"hung", STATE.encode(), b"fuse", 0, options.encode()) != 0:
        raise OSError(ctypes.get_errno(), "cannot mount")
    undo.callback(libc.umount2, STATE.encode(), MNT_DETACH)


def syslog(undo):
    deaf = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    deaf.bind("/dev/log.deaf")
    os.chmod("/dev/log.deaf", 0o666)
    # A sender's own buffer may fill first, so each message has a sender of its own.
    with contextlib.suppress(BlockingIOError):
        while True:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"x", socket.MSG_DONTWAIT, "/dev/log.deaf")
    os.link("/dev/log", "/dev/log.real")
    os.rename("/dev/log.deaf", "/dev/log")
    undo.callback(os.rename, "/dev/log.real", "/dev/log")


fault, release = sys.argv[1:]
os.makedirs(f"{STATE}/observe", exist_ok=True)
with contextlib.ExitStack() as stack:
    {"lock": lock, "file": file, "folder": folder, "syslog": syslog}[fault](stack)
    print("up", flush=True)
    while not os.path.exists(release):
        time.sleep(0.05)
