! Prints sections of an array while a get fills the element that the argument chooses.
program printing
  use mpi_f08
  implicit none
  integer, asynchronous :: exposed(1) = 0, values(4) = 0
  integer :: at
  character(len=4) :: argument
  type(MPI_Win) :: win

  call get_command_argument(1, argument)
  read (argument, *) at
  call MPI_Init()
  call MPI_Win_create(exposed, 4_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
  call MPI_Win_fence(0, win)
  call MPI_Get(values(at), 1, MPI_INTEGER, 0, 0_MPI_ADDRESS_KIND, 1, MPI_INTEGER, win)
  print *, values(1:2), values(1:4:3)
  call MPI_Win_fence(0, win)
  call MPI_Win_free(win)
  call MPI_Finalize()
end program
