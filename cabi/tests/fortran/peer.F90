! What MPICH's and Open MPI's Fortran libraries have beyond our own, and their sentinels. With F08
! defined it also uses their modules, which only the compiler that built them can read.
program peer
  implicit none
  include 'mpif.h'
  integer :: ierror, ranks, total, marked, extent, graph, degrees(2), got(2), places(2), none(1)
  integer :: status(MPI_STATUS_SIZE), requests(1), key, copy
  integer(MPI_ADDRESS_KIND) :: attribute
  logical :: flag
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version

  call MPI_Init(ierror)
  call MPI_Get_library_version(version, total, ierror)
  if (index(version, 'Farside') == 0) error stop 'version'
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  total = 1
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  if (total /= ranks) error stop 'in place'

  MPI_STATUS_IGNORE = 77
  MPI_STATUSES_IGNORE = 77
  call MPI_Irecv(got, 2, MPI_INTEGER, MPI_ANY_SOURCE, 5, MPI_COMM_SELF, requests(1), ierror)
  call MPI_Send([8, 9], 2, MPI_INTEGER, 0, 5, MPI_COMM_SELF, ierror)
  call MPI_Probe(MPI_PROC_NULL, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE, ierror)
  call MPI_Waitany(1, requests, total, status, ierror)
  call MPI_Waitall(1, requests, MPI_STATUSES_IGNORE, ierror)
  if (any(MPI_STATUS_IGNORE /= 77) .or. any(MPI_STATUSES_IGNORE /= 77)) error stop 'ignored'
  if (total /= 1 .or. status(MPI_TAG) /= 5 .or. any(got /= [8, 9])) error stop 'status'
  if (requests(1) /= MPI_REQUEST_NULL) error stop 'request'

  call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 0, none, MPI_UNWEIGHTED, 0, none, &
                                      MPI_UNWEIGHTED, MPI_INFO_NULL, .false., graph, ierror)
  call MPI_Dist_graph_neighbors_count(graph, degrees(1), degrees(2), flag, ierror)
  if (flag) error stop 'unweighted'

  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_8, ierror)
  call MPI_Comm_set_attr(graph, key, 42_8, ierror)
  call MPI_Comm_dup(graph, copy, ierror)
  call MPI_Comm_get_attr(copy, key, attribute, flag, ierror)
  if (.not. flag .or. attribute /= 42) error stop 'attribute'
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, attribute, flag, ierror)
  if (.not. flag .or. attribute < 32767) error stop 'predefined attribute'

  call MPI_Address(got(1), places(1), ierror)
  call MPI_Address(got(2), places(2), ierror)
  places = [0, 3 * (places(2) - places(1))]
  call MPI_Type_struct(2, [1, 1], places, [MPI_INTEGER, MPI_UB], marked, ierror)
  call MPI_Type_hvector(2, 1, 100, marked, copy, ierror)
  call MPI_Type_hindexed(1, [1], [8], copy, marked, ierror)
  call MPI_Type_extent(marked, extent, ierror)
  call MPI_Type_lb(marked, total, ierror)
  if (extent /= 112 .or. total /= 8) error stop 'removed datatypes'
  call MPI_Errhandler_set(MPI_COMM_WORLD, MPI_ERRORS_RETURN, ierror)
  call MPI_Send(got, 1, MPI_INTEGER, ranks, 0, MPI_COMM_WORLD, ierror)
  if (ierror /= MPI_ERR_RANK) error stop 'error code'

#ifdef F08
  call with_mpi_f08()
#endif
  call MPI_Finalize(ierror)
end program

#ifdef F08
subroutine with_mpi_f08()
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm
  type(MPI_Status) :: status
  integer :: ranks, bytes, key, values(4), got(2)

  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_8)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 1_8)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm)
  if (comm == MPI_COMM_WORLD .or. .not. comm /= MPI_COMM_NULL) error stop 'operators'
  call MPI_Comm_size(comm, ranks)
  values = [1, 2, 3, 4]
  call MPI_Allreduce(MPI_IN_PLACE, values(1:4:2), 2, MPI_INTEGER, MPI_SUM, comm)
  if (any(values /= [ranks, 2, 3 * ranks, 4])) error stop 'section'
  call MPI_Sendrecv(values(2:4:2), 2, MPI_INTEGER, 0, 6, got, 2, MPI_INTEGER, 0, MPI_ANY_TAG, &
                    MPI_COMM_SELF, status)
  if (status%MPI_TAG /= 6 .or. any(got /= [2, 4])) error stop 'f08 status'
  call MPI_Probe(MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE)
  call MPI_Sizeof(1d0, bytes)
  if (bytes /= 8 .or. MPI_Wtime() < 0) error stop 'sizeof'
end subroutine
#endif
