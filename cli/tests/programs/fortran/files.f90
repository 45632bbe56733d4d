! `use mpi_f08`: a file written from sections, a data representation, and a partitioned message.
module representation
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
contains
  include 'check.inc'

  subroutine add_state(userbuf, datatype, count, filebuf, position, state, ierror)
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    integer, pointer :: from(:), to(:)

    call c_f_pointer(userbuf, from, [position + count])
    call c_f_pointer(filebuf, to, [count])
    to = from(position + 1:) + int(state)
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
  end subroutine

  subroutine extent_in_file(datatype, extent, state, ierror)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state
    integer :: ierror

    extent = 4
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. state == 100)
  end subroutine
end module

program files
  use representation
  implicit none
  integer(MPI_OFFSET_KIND), parameter :: start = 0
  integer, asynchronous :: a(2, 4), got(4)
  integer :: rank, ranks, i, unit
  integer, allocatable :: whole(:)
  type(MPI_File) :: file
  type(MPI_Request) :: requests(2)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL)
  a = -1
  a(2, :) = [(4 * rank + i, i=1, 4)]

  call MPI_File_open(MPI_COMM_WORLD, 'numbers   ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
  call MPI_File_iwrite_at_all(file, start + 16 * rank, a(2, :), 4, MPI_INTEGER, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call MPI_File_close(file)
  call MPI_Barrier(MPI_COMM_WORLD)
  allocate (whole(4 * ranks))
  open (newunit=unit, file='numbers', access='stream', action='read')
  read (unit) whole
  close (unit)
  call check(all(whole == [(i, i=1, 4 * ranks)]), 'what Fortran reads')

  call MPI_Register_datarep('more', MPI_CONVERSION_FN_NULL, add_state, extent_in_file, 100_MPI_ADDRESS_KIND)
  call MPI_File_open(MPI_COMM_WORLD, 'more', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
  call MPI_File_set_view(file, start + 16 * rank, MPI_INTEGER, MPI_INTEGER, 'more', MPI_INFO_NULL)
  call MPI_File_write_at(file, start, [1, 2, 3, 4], 4, MPI_INTEGER, MPI_STATUS_IGNORE)
  call MPI_File_read_at(file, start, got, 4, MPI_INTEGER, MPI_STATUS_IGNORE)
  call check(all(got == [101, 102, 103, 104]), 'a conversion on writing only')
  call MPI_File_close(file)

  call MPI_Precv_init(got, 2, 2_MPI_COUNT_KIND, MPI_INTEGER, modulo(rank - 1, ranks), 0, &
                      MPI_COMM_WORLD, MPI_INFO_NULL, requests(1))
  call MPI_Psend_init(whole, 2, 2_MPI_COUNT_KIND, MPI_INTEGER, modulo(rank + 1, ranks), 0, &
                      MPI_COMM_WORLD, MPI_INFO_NULL, requests(2))
  call MPI_Startall(2, requests)
  call MPI_Pready_range(0, 1, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  call check(all(got == [1, 2, 3, 4]), 'a partitioned message')
  call MPI_Request_free(requests(1))
  call MPI_Request_free(requests(2))
  call MPI_Finalize()
end program
