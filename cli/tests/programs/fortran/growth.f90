! Spawns copies of itself with each form of arguments, and uses ULFM under Open MPI's module name.
program growth
  use mpi_f08
  use mpi_f08_ext
  implicit none
  type(MPI_Comm) :: other, shrunk
  character(len=4096) :: commands(2)
  character(len=8) :: words(2, 3), word
  integer :: rank, counts(2), codes(2), flag

  call MPI_Init()
  call MPI_Comm_get_parent(other)
  if (other /= MPI_COMM_NULL) then
    call get_command_argument(1, word)
    if (word /= '' .and. word /= 'a b') error stop 'the first argument is wrong'
    call MPI_Gather(command_argument_count(), 1, MPI_INTEGER, counts, 1, MPI_INTEGER, 0, other)
  else
    call get_command_argument(0, commands(1))
    commands(2) = commands(1)
    words = ''
    words(:, 1) = ' a b'
    words(2, 2) = 'c'
    call MPI_Comm_spawn(commands(1), MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_SELF, other, codes)
    if (any(codes /= MPI_SUCCESS)) error stop 'the codes are wrong'
    call expect([0, 0])
    call MPI_Comm_spawn(commands(1), words(2, :), 2, MPI_INFO_NULL, 0, MPI_COMM_SELF, other, MPI_ERRCODES_IGNORE)
    call expect([2, 2])
    call MPI_Comm_spawn_multiple(2, commands, MPI_ARGVS_NULL, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], &
                                 0, MPI_COMM_SELF, other, MPI_ERRCODES_IGNORE)
    call expect([0, 0])
    call MPI_Comm_spawn_multiple(2, commands, words, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], &
                                 0, MPI_COMM_SELF, other, codes)
    call expect([1, 2])
  end if

  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  call MPIX_Comm_revoke(MPI_COMM_WORLD)
  call MPI_Barrier(MPI_COMM_WORLD, flag)
  if (flag /= MPIX_ERR_REVOKED) error stop 'it is not revoked'
  call MPIX_Comm_shrink(MPI_COMM_WORLD, shrunk)
  call MPI_Comm_rank(shrunk, rank)
  flag = 6 + 8 * rank
  call MPIX_Comm_agree(shrunk, flag)
  if (flag /= 6) error stop 'the flag is wrong'
  call MPI_Finalize()
contains
  subroutine expect(wanted)
    integer, intent(in) :: wanted(2)
    call MPI_Gather(0, 1, MPI_INTEGER, counts, 1, MPI_INTEGER, MPI_ROOT, other)
    if (any(counts /= wanted)) error stop 'the numbers of arguments are wrong'
    call MPI_Comm_free(other)
  end subroutine
end program
