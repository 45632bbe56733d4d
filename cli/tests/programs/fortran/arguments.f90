! `use mpi`: strings, logicals, addresses, kinds and errors.
program arguments
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_ptr
  use mpi
  implicit none
  integer :: ierr, rank, ranks

  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
  call strings()
  call topologies()
  call window()
  call kinds()
  call buffered()
  call errors()
  call MPI_Finalize(ierr)

contains
  include 'check.inc'

  subroutine strings()
    integer :: info, length
    character(len=12) :: text
    character(len=3) :: short(2)
    logical :: flag

    call MPI_Info_create(info, ierr)
    call MPI_Info_set(info, '  key ', ' a value  ', ierr)
    text = repeat('x', 12)
    length = 12
    call MPI_Info_get_string(info, 'key', length, text, flag, ierr)
    call check(flag .and. length == 7 .and. text == 'a value', 'blanks')
    length = 4
    call MPI_Info_get_string(info, 'key', length, text, flag, ierr)
    call check(length == 7 .and. text == 'a va', 'buflen counts no terminator')
    short = 'xxx'
    call MPI_Info_get(info, 'key', 100, short(1), flag, ierr)
    call check(short(1) == 'a v' .and. short(2) == 'xxx', 'a short variable')
    call MPI_Info_free(info, ierr)
    call MPI_Comm_set_name(MPI_COMM_SELF, ' mine  ', ierr)
    call MPI_Comm_get_name(MPI_COMM_SELF, text, length, ierr)
    call check(text == ' mine' .and. length == 5, 'a name keeps its leading blanks')
  end subroutine

  subroutine topologies()
    integer :: comm, dims(2), coords(2), in, out
    logical :: periods(2), weighted

    call MPI_Cart_create(MPI_COMM_WORLD, 2, [ranks, 1], [.false., .true.], .false., comm, ierr)
    call MPI_Cart_get(comm, 2, dims, periods, coords, ierr)
    call check(all(periods .eqv. [.false., .true.]) .and. coords(1) == rank, 'logicals')
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [rank], MPI_UNWEIGHTED, 1, [rank], &
                                        MPI_UNWEIGHTED, MPI_INFO_NULL, .false., comm, ierr)
    call MPI_Dist_graph_neighbors_count(comm, in, out, weighted, ierr)
    call check(.not. weighted, 'MPI_UNWEIGHTED')
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 0, dims, MPI_WEIGHTS_EMPTY, 0, dims, &
                                        MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, .false., comm, ierr)
    call MPI_Dist_graph_neighbors_count(comm, in, out, weighted, ierr)
    call check(weighted, 'MPI_WEIGHTS_EMPTY')
  end subroutine

  subroutine window()
    integer(MPI_ADDRESS_KIND), parameter :: first = 0, second = 1, bytes = 16
    integer(MPI_ADDRESS_KIND) :: base
    type(c_ptr) :: memory
    real(8), pointer :: cells(:)
    real(8) :: mine, one
    integer :: win
    logical :: flag

    call MPI_Win_allocate(bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, memory, win, ierr)
    call MPI_Win_get_attr(win, MPI_WIN_BASE, base, flag, ierr)
    call check(flag .and. base == transfer(memory, base), 'MPI_WIN_BASE')
    call c_f_pointer(memory, cells, [2])
    cells = 0
    mine = rank
    one = 1
    call MPI_Win_fence(0, win, ierr)
    call MPI_Put(mine, 1, MPI_REAL8, modulo(rank + 1, ranks), first, 1, MPI_REAL8, win, ierr)
    call MPI_Accumulate(one, 1, MPI_REAL8, 0, second, 1, MPI_REAL8, MPI_SUM, win, ierr)
    call MPI_Win_fence(0, win, ierr)
    call MPI_F_sync_reg(cells)
    call check(nint(cells(1)) == modulo(rank - 1, ranks), 'a put')
    call check(nint(cells(2)) == merge(ranks, 0, rank == 0), 'an accumulate')
    call MPI_Win_free(win, ierr)
  end subroutine

  subroutine kinds()
    complex(selected_real_kind(12)) :: numbers(2, 3), total(2, 3)
    integer :: size, datatype

    numbers = (1, 2)
    call MPI_Sizeof(numbers, size, ierr)
    call check(size == 16, 'MPI_Sizeof')
    call MPI_Type_create_f90_complex(12, MPI_UNDEFINED, datatype, ierr)
    call MPI_Allreduce(numbers, total, 6, datatype, MPI_SUM, MPI_COMM_WORLD, ierr)
    call check(all(nint(aimag(total)) == 2 * ranks), 'a type of a kind')
  end subroutine

  subroutine buffered()
    integer :: space(1000), size

    call MPI_Buffer_attach(space, 4000, ierr)
    size = 0
    space(1) = 5
    call MPI_Buffer_detach(space, size, ierr)
    call check(size == 4000 .and. space(1) == 5, 'no address is stored')
  end subroutine

  subroutine errors()
    integer :: code, class, length
    character(len=MPI_MAX_ERROR_STRING) :: text

    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, ierr)
    call MPI_Send(rank, 1, MPI_INTEGER, ranks, 0, MPI_COMM_WORLD, code)
    call MPI_Error_class(code, class, ierr)
    call MPI_Error_string(code, text, length, ierr)
    call check(class == MPI_ERR_RANK .and. length == len_trim(text), 'an error code')
    call check(index(text, 'MPI_Send') > 0, 'an error names its call')
  end subroutine
end program
