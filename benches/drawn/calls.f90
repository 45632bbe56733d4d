! The one-sided calls of one_sided.c, made from Fortran. It includes mpif.h, which unlike a module
! suits any compiler.
subroutine fortran_calls(arguments, places, source, result) bind(c)
  use iso_c_binding
  implicit none
  include 'mpif.h'
  integer(c_int), intent(in) :: arguments(9)
  integer(c_intptr_t), intent(in) :: places(3)
  integer(c_int8_t) :: source(0:*), result(0:*)
  integer(MPI_ADDRESS_KIND) :: at, here
  integer :: i, error

  associate (n => arguments(3), mine => arguments(4), m => arguments(5), theirs => arguments(6), &
             rank => arguments(7), op => arguments(8), win => arguments(9))
    do i = 0, arguments(2) - 1
      at = places(1) + i * places(2)
      here = i * places(3)
      select case (arguments(1))
      case (0)
        call MPI_Put(source(here), n, mine, rank, at, m, theirs, win, error)
      case (1)
        call MPI_Get(result(here), n, mine, rank, at, m, theirs, win, error)
      case (2)
        call MPI_Accumulate(source(here), n, mine, rank, at, m, theirs, op, win, error)
      case (3)
        call MPI_Get_accumulate(source(here), n, mine, result(here), n, mine, rank, at, m, theirs, &
                                op, win, error)
      case (4)
        call MPI_Fetch_and_op(source(0), result(here), mine, rank, at, op, win, error)
      case (5)
        call MPI_Compare_and_swap(source(0), source(0), result(here), mine, rank, at, win, error)
      end select
    end do
  end associate
end subroutine
