! `use mpi_f08`: array sections as buffers, against Fortran's own assignments.
program sections
  use mpi_f08
  implicit none
  integer, parameter :: n = 7
  integer, asynchronous :: a(n, n, n), b(n, n, n)
  integer :: expected(n, n, n), rank, ranks, i
  type(MPI_Request) :: requests(2)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call check(MPI_SUBARRAYS_SUPPORTED, 'MPI_SUBARRAYS_SUPPORTED')
  a = reshape([(i, i=1, n**3)], shape(a))
  call every_count()
  call other_datatypes()
  call one_sided()
  call collectives()
  call refusals()
  call MPI_Finalize()

contains
  include 'check.inc'

  subroutine clear()
    b = 0
    expected = 0
  end subroutine

  subroutine every_count()
    integer :: flat(36), count, received
    type(MPI_Status) :: statuses(2)

    do count = 0, 36
      call clear()
      flat = reshape(a(7:1:-2, 2:4, 1:7:3), [36])
      flat(count + 1:) = 0
      expected(2:7, 1:3:2, 5:7) = reshape(flat, [6, 2, 3])
      call MPI_Irecv(b(2:7, 1:3:2, 5:7), 36_MPI_COUNT_KIND, MPI_INTEGER, modulo(rank - 1, ranks), &
                     0, MPI_COMM_WORLD, requests(1))
      call MPI_Isend(a(7:1:-2, 2:4, 1:7:3), count, MPI_INTEGER, modulo(rank + 1, ranks), 0, &
                     MPI_COMM_WORLD, requests(2))
      call MPI_Waitall(2, array_of_requests=requests, array_of_statuses=statuses)
      call MPI_Get_count(statuses(1), MPI_INTEGER, received)
      call check(received == count .and. all(b == expected), 'the first elements')
      call check(all(requests == MPI_REQUEST_NULL), 'completed requests')
    end do
  end subroutine

  subroutine other_datatypes()
    type(MPI_Datatype) :: pairs
    integer :: flat(16), got(6), position
    character :: packed(128)

    flat = reshape(a(1:7:2, 1:7:2, 3), [16])
    call MPI_Type_vector(3, 2, 5, MPI_INTEGER, pairs)
    call MPI_Type_commit(pairs)
    call MPI_Sendrecv(a(1:7:2, 1:7:2, 3), 1, pairs, 0, 0, got, 6, MPI_INTEGER, 0, 0, &
                      MPI_COMM_SELF, MPI_STATUS_IGNORE)
    call check(all(got == flat([1, 2, 6, 7, 11, 12])), 'a vector over a section')
    call MPI_Type_free(pairs)
    position = 0
    call MPI_Pack(a(1:7:2, 1:7:2, 3), 24, MPI_BYTE, packed(::2), 64, position, MPI_COMM_SELF)
    call check(all(transfer(packed(1:48:2), got) == flat(:6)), 'bytes, packed into a section')
  end subroutine

  subroutine one_sided()
    integer(MPI_ADDRESS_KIND), parameter :: start = 0, bytes = 4 * n
    integer, asynchronous :: cells(n)
    type(MPI_Win) :: win
    integer :: next

    call clear()
    next = modulo(rank + 1, ranks)
    call MPI_Win_create(cells, bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
    call MPI_Win_fence(0, win)
    call MPI_Put(a(2, :, 3), n, MPI_INTEGER, next, start, n, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    call MPI_Accumulate(a(1, 1, :), n, MPI_INTEGER, next, start, n, MPI_INTEGER, MPI_SUM, win)
    call MPI_Win_fence(0, win)
    call MPI_Get(b(4, n:1:-1, 1), n, MPI_INTEGER, next, start, n, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    expected(4, n:1:-1, 1) = a(2, :, 3) + a(1, 1, :)
    call check(all(b == expected), 'put, accumulate and get')
    call MPI_Win_free(win)
  end subroutine

  subroutine collectives()
    integer :: round

    call clear()
    call MPI_Allgather(a(1, 1:2, 1), 2, MPI_INTEGER, b(3, 1:2, :), 2, MPI_INTEGER, MPI_COMM_WORLD)
    expected(3, 1:2, :ranks) = spread(a(1, 1:2, 1), 2, ranks)
    call check(all(b == expected), 'a blocking gather')

    b = a
    call MPI_Iallreduce(MPI_IN_PLACE, b(::3, 2, :), 3 * n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, &
                        requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    expected = a
    expected(::3, 2, :) = ranks * a(::3, 2, :)
    call check(all(b == expected), 'a nonblocking reduction')

    call clear()
    call MPI_Allreduce_init(b(1, :, 1), b(2, 1, :), n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, &
                            MPI_INFO_NULL, requests(1))
    do round = 1, 2
      b(1, :, 1) = round * a(:, 1, 1)
      call MPI_Start(requests(1))
      call MPI_Waitall(1, requests, MPI_STATUSES_IGNORE)
      call check(all(b(2, 1, :) == ranks * round * a(:, 1, 1)), 'a persistent reduction')
    end do
    call MPI_Request_free(requests(1))
  end subroutine

  subroutine refusals()
    type(MPI_Win) :: win
    integer :: code, class

    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
    call MPI_Send(a(1, :, 1), n + 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, code)
    call MPI_Error_class(code, class)
    call check(class == MPI_ERR_COUNT, 'more items than the section has')
    call MPI_Win_create(b(1, :, 1), 4_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_SELF, win, code)
    call MPI_Error_class(code, class)
    call check(class == MPI_ERR_BUFFER, 'a window over a section')
  end subroutine
end program
