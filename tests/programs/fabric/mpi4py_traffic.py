"""Passes checked objects between threads, and adds into a window. Rank 0 prints the sums."""

from array import array
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
to, source = (rank + 1) % size, (rank - 1) % size


def pass_on(tag):
    sent = world.isend([rank, *range(10**tag)], to, tag)
    assert world.recv(source=source, tag=tag) == [source, *range(10**tag)]
    sent.wait()


with ThreadPoolExecutor(3) as pool:
    list(pool.map(pass_on, range(6)))
assert world.alltoall([(rank, peer) for peer in range(size)]) == [(p, rank) for p in range(size)]

total = array("l", [0])
window = MPI.Win.Create(total, comm=world)
window.Fence()
for peer in range(size):
    window.Accumulate(array("l", [rank + 1]), peer)
window.Fence()
window.Free()
totals = world.gather(total[0])
if rank == 0:
    print(totals)
