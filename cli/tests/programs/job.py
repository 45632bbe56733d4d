"""What job.c does with no argument, through mpi4py."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
total = array("l", [0])
window = MPI.Win.Create(total, comm=world)
window.Fence()
window.Accumulate(array("l", [world.rank + 1]), 0)
window.Fence()
window.Free()
if world.rank == 0:
    print(f"{MPI.Get_library_version()}: {world.size} ranks, total {total[0]}")
