! What `table.h` and `table_mpi.c` do, in Fortran, where the threads are OpenMP's.
module races
  use, intrinsic :: iso_c_binding
  use mpi_f08
  use omp_lib
  implicit none
  integer, parameter :: owner = 1
  integer(MPI_ADDRESS_KIND), parameter :: flag = 4
  type(MPI_Datatype), parameter :: long = MPI_INTEGER8
  character(len=20) :: place, form, accesses(2), timing
  integer :: rank, actors(2), pipe_ends(2)
  integer(8), pointer, asynchronous :: cell, words(:)
  integer(8), target, asynchronous :: spare(2, 2) = 0
  integer(8) :: flags_raised = 0
  type(MPI_Win) :: win
  type(MPI_Group) :: origins, just_owner
  type(MPI_Request) :: requests(2)

  abstract interface
    subroutine pipe_call(descriptor, byte, count) bind(C)
      import
      integer(c_int), value :: descriptor
      character(c_char) :: byte
      integer(c_size_t), value :: count
    end subroutine
  end interface
  procedure(pipe_call), bind(C, name='read') :: read_pipe
  procedure(pipe_call), bind(C, name='write') :: write_pipe
  interface
    subroutine pipe(ends) bind(C)
      import
      integer(c_int) :: ends(2)
    end subroutine
  end interface
contains
  subroutine operate(which)
    integer, intent(in) :: which
    integer(8), pointer, asynchronous :: buffer, operand
    integer(MPI_ADDRESS_KIND) :: word
    buffer => spare(1, which)
    operand => spare(2, which)
    word = merge(which, 0, place == 'origin')
    if (place == 'origin') buffer => cell
    select case (trim(accesses(which)) // merge(' request', '        ', form == 'request'))
    case ('load', 'load request')
      spare(1, which) = cell
    case ('store', 'store request')
      cell = which
    case ('send', 'send request')
      call MPI_Sendrecv(cell, 1, long, 0, 0, operand, 1, long, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
    case ('receive', 'receive request')
      call MPI_Sendrecv(operand, 1, long, 0, 0, cell, 1, long, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
    case ('put')
      call MPI_Put(buffer, 1, long, owner, word, 1, long, win)
    case ('put request')
      call MPI_Rput(buffer, 1, long, owner, word, 1, long, win, requests(which))
    case ('get')
      call MPI_Get(buffer, 1, long, owner, word, 1, long, win)
    case ('get request')
      call MPI_Rget(buffer, 1, long, owner, word, 1, long, win, requests(which))
    case ('add')
      call MPI_Accumulate(buffer, 1, long, owner, word, 1, long, MPI_SUM, win)
    case ('add request')
      call MPI_Raccumulate(buffer, 1, long, owner, word, 1, long, MPI_SUM, win, requests(which))
    case ('fetch')
      call MPI_Fetch_and_op(operand, buffer, long, owner, word, MPI_SUM, win)
    case ('swap')
      call MPI_Compare_and_swap(operand, operand, buffer, long, owner, word, win)
    case default
      call MPI_Rget_accumulate(operand, 1, long, buffer, 1, long, owner, word, 1, long, MPI_SUM, win, requests(which))
    end select
  end subroutine

  subroutine access_if_ours(which)
    integer, intent(in) :: which
    if (rank /= actors(which)) return
    if (form == 'lock') call MPI_Win_lock(merge(MPI_LOCK_SHARED, MPI_LOCK_EXCLUSIVE, timing == 'early'), owner, 0, win)
    call operate(which)
    if (form == 'lock') call MPI_Win_unlock(owner, win)
  end subroutine

  subroutine open_epoch()
    requests = MPI_REQUEST_NULL
    if (form == 'fence') call MPI_Win_fence(0, win)
    if (form == 'post' .and. rank == owner) call MPI_Win_post(origins, 0, win)
    if (form == 'post' .and. rank /= owner) call MPI_Win_start(just_owner, 0, win)
    if (all(form /= ['fence', 'post ', 'lock '])) call MPI_Win_lock_all(0, win)
  end subroutine

  subroutine close_epoch()
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    if (form == 'fence') call MPI_Win_fence(MPI_MODE_NOSUCCEED, win)
    if (form == 'post' .and. rank == owner) call MPI_Win_wait(win)
    if (form == 'post' .and. rank /= owner) call MPI_Win_complete(win)
    if (all(form /= ['fence', 'post ', 'lock '])) call MPI_Win_unlock_all(win)
  end subroutine

  subroutine complete()
    select case (form)
    case ('fence')
      call MPI_Win_fence(0, win)
    case ('post', 'unlock')
      call close_epoch()
      call open_epoch()
    case ('request')
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    case ('flush_local')
      call MPI_Win_flush_local(owner, win)
    case ('flush_all')
      call MPI_Win_flush_all(win)
    case ('flush', 'flag')
      call MPI_Win_flush(owner, win)
    end select
  end subroutine

  subroutine order()
    integer(8), asynchronous :: one, seen
    one = 1
    seen = 0
    select case (form)
    case ('flush')
      call MPI_Barrier(MPI_COMM_WORLD)
    case ('flush_all')
      call MPI_Bcast(one, 1, long, actors(1), MPI_COMM_WORLD)
    case ('unlock')
      if (rank == actors(1)) call MPI_Send(one, 1, long, actors(2), 0, MPI_COMM_WORLD)
      if (rank == actors(2)) call MPI_Recv(one, 1, long, actors(1), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    case ('flag')
      if (rank == actors(1)) call MPI_Accumulate(one, 1, long, actors(2), flag, 1, long, MPI_SUM, win)
      if (rank == actors(1)) call MPI_Win_flush(actors(2), win)
      if (rank == actors(2)) flags_raised = flags_raised + 1
      do while (rank == actors(2) .and. seen /= flags_raised)
        call MPI_Fetch_and_op(one, seen, long, rank, flag, MPI_NO_OP, win)
        call MPI_Win_flush(rank, win)
      end do
    end select
  end subroutine

  subroutine until_ordered()
    call open_epoch()
    call access_if_ours(1)
    if (timing == 'early') call access_if_ours(2)
    call complete()
    if (timing == 'completed') call access_if_ours(2)
    if (place /= 'origin') call order()
    if (timing == 'ordered') call access_if_ours(2)
  end subroutine

  subroutine with_openmp()
    character(c_char) :: byte
    !$omp parallel num_threads(2) private(byte)
    byte = ' '
    if (omp_get_thread_num() == 0) call until_ordered()
    if (timing == 'openmp') then
      !$omp barrier
    else if (omp_get_thread_num() == 0) then
      call write_pipe(pipe_ends(2), byte, 1_c_size_t)
    else
      call read_pipe(pipe_ends(1), byte, 1_c_size_t)
    end if
    if (omp_get_thread_num() == 1) call access_if_ours(2)
    !$omp end parallel
  end subroutine
end module

program main
  use races
  implicit none
  integer(8), pointer :: private_word
  type(MPI_Group) :: world
  type(c_ptr) :: memory
  integer :: at, which, provided

  call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_group(MPI_COMM_WORLD, world)
  call MPI_Group_incl(world, 1, [owner], just_owner)
  call MPI_Group_difference(world, just_owner, origins)
  call MPI_Win_allocate(64_MPI_ADDRESS_KIND, 8, MPI_INFO_NULL, MPI_COMM_WORLD, memory, win)
  call c_f_pointer(memory, words, [8])
  words = 0
  allocate(private_word, source=0_8)
  call pipe(pipe_ends)
  call MPI_Barrier(MPI_COMM_WORLD)
  do at = 1, command_argument_count(), 5
    call get_command_argument(at, place)
    call get_command_argument(at + 1, form)
    call get_command_argument(at + 4, timing)
    do which = 1, 2
      call get_command_argument(at + 1 + which, accesses(which))
      actors(which) = merge(owner, 2 * which - 2, index('load store send receive', trim(accesses(which))) /= 0)
    end do
    if (rank == 0) print '(5(a, :, 1x))', trim(place), trim(form), trim(accesses(1)), trim(accesses(2)), trim(timing)
    flush(6)
    cell => words(1)
    if (place == 'origin') cell => private_word
    if (place == 'origin') actors = 0
    if (index(timing, 'openmp') /= 0) call with_openmp()
    if (index(timing, 'openmp') == 0) call until_ordered()
    call close_epoch()
    call MPI_Barrier(MPI_COMM_WORLD)
  end do
  call MPI_Win_free(win)
  call MPI_Finalize()
end program
