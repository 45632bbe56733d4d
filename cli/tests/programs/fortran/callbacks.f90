! `use mpi_f08`: callbacks, and what is shared with callbacks.c.
module procedures
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer :: heard = 0
  integer(MPI_ADDRESS_KIND) :: deleted = 0

  interface
    subroutine from_c(comm, key, status, ignored) bind(C)
      import
      type(MPI_Comm) :: comm
      integer(c_int), value :: key
      type(MPI_Status) :: status, ignored
    end subroutine
  end interface

contains
  include 'check.inc'

  subroutine multiply(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: from(:), to(:)

    call check(datatype == MPI_INTEGER, 'the datatype of a reduction')
    call c_f_pointer(invec, from, [len])
    call c_f_pointer(inoutvec, to, [len])
    to = to * from
  end subroutine

  subroutine multiply_many(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer(MPI_COUNT_KIND) :: len
    type(MPI_Datatype) :: datatype

    call multiply(invec, inoutvec, int(len), datatype)
  end subroutine

  subroutine hear(comm, error_code)
    type(MPI_Comm) :: comm
    integer :: error_code

    if (comm == MPI_COMM_SELF) heard = error_code
  end subroutine

  subroutine add_state(comm, key, state, value, copy, flag, ierror)
    type(MPI_Comm) :: comm
    integer :: key, ierror
    integer(MPI_ADDRESS_KIND) :: state, value, copy
    logical :: flag

    copy = value + state
    flag = comm == MPI_COMM_WORLD .and. key /= MPI_KEYVAL_INVALID
    ierror = MPI_SUCCESS
  end subroutine

  subroutine note(comm, key, value, state, ierror)
    type(MPI_Comm) :: comm
    integer :: key, ierror
    integer(MPI_ADDRESS_KIND) :: value, state

    if (comm /= MPI_COMM_NULL .and. key /= MPI_KEYVAL_INVALID) deleted = value - state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine query(state, status, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    type(MPI_Status) :: status
    integer :: ierror

    status%MPI_TAG = int(state)
    call MPI_Status_set_elements(status, MPI_INTEGER, 3, ierror)
  end subroutine

  subroutine release(state, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: ierror

    state = 0
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: ierror

    if (.not. complete) state = state + 1
    ierror = MPI_SUCCESS
  end subroutine
end module

program callbacks
  use procedures
  implicit none
  integer(MPI_ADDRESS_KIND), parameter :: large = 2_MPI_ADDRESS_KIND**40
  integer(MPI_ADDRESS_KIND), volatile :: state
  integer(MPI_ADDRESS_KIND) :: value
  integer :: ranks, key, numbers(2), code
  type(MPI_Op) :: op
  type(MPI_Comm) :: comm
  type(MPI_Errhandler) :: handler
  type(MPI_Request) :: request
  type(MPI_Status) :: status
  logical :: flag

  call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call MPI_Op_create(multiply, .true., op)
  call MPI_Allreduce([2, 3], numbers, 2, MPI_INTEGER, op, MPI_COMM_WORLD)
  call check(all(numbers == [2, 3]**ranks), 'a reduction')
  call MPI_Op_create_c(multiply_many, .true., op)
  call MPI_Reduce_local([5, 7], numbers, 2_MPI_COUNT_KIND, MPI_INTEGER, op)
  call check(all(numbers == [5, 7] * [2, 3]**ranks), 'a reduction with a large count')

  call MPI_Comm_create_errhandler(hear, handler)
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler)
  call MPI_Send(ranks, -1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, code)
  call check(code == MPI_ERR_COUNT .and. heard == code, 'an error handler')

  state = 41
  call MPI_Grequest_start(query, release, cancel, state, request)
  call MPI_Cancel(request)
  call MPI_Grequest_complete(request)
  call MPI_Wait(request, status)
  call check(status%MPI_TAG == 42 .and. state == 0, 'a generalized request')

  call MPI_Comm_create_keyval(add_state, note, key, 1_MPI_ADDRESS_KIND)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, large)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm)
  call from_c(comm, key, status, MPI_STATUS_IGNORE)
  call check(deleted == large, 'the delete callback')
  call MPI_Comm_get_attr(comm, key, value, flag)
  call check(flag .and. value == 17 .and. status%MPI_SOURCE == 5, 'what C set')

  call MPI_Finalize()
end program
