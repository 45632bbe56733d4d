! Prints what job.c does.
program job
  use mpi_f08
  implicit none
  integer :: rank, ranks, total, length
  character(len=MPI_MAX_LIBRARY_VERSION_STRING) :: version

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call MPI_Allreduce(rank + 1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Get_library_version(version, length)
  if (rank == 0 .and. MPI_COMM_WORLD /= MPI_COMM_SELF) then
    print '(a, ": ", i0, " ranks, total ", i0)', version(:7), ranks, total
  end if
  call MPI_Finalize()
end program
