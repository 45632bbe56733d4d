! mpif.h in fixed form: sentinels, MPI-1's procedures and profiling.
      program fixed
      implicit none
      include 'mpif.h'
      integer ierr, rank, ranks, total, key, copy, val, which, barriers
      integer requests(2), status(MPI_STATUS_SIZE), got(1), located
      integer(MPI_ADDRESS_KIND) address(1)
      integer places(2), lower, upper
      logical flag
      double precision began
      common /profile/ barriers

      barriers = 0
      call MPI_INIT(ierr)
      began = MPI_WTIME()
      call MPI_COMM_RANK(MPI_COMM_WORLD, rank, ierr)
      call MPI_COMM_SIZE(MPI_COMM_WORLD, ranks, ierr)
      total = rank + 1
      call MPI_ALLREDUCE(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM,
     &                   MPI_COMM_WORLD, ierr)
      call check(total .eq. ranks * (ranks + 1) / 2, 'MPI_IN_PLACE')

      requests(1) = MPI_REQUEST_NULL
      call MPI_IRECV(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG,
     &               MPI_COMM_SELF, requests(2), ierr)
      call MPI_GET_ADDRESS(total, address(1), ierr)
      call MPI_TYPE_CREATE_HINDEXED_BLOCK(1, 1, address, MPI_INTEGER,
     &                                    located, ierr)
      call MPI_TYPE_COMMIT(located, ierr)
      call MPI_SEND(MPI_BOTTOM, 1, located, 0, 9, MPI_COMM_SELF, ierr)
      call MPI_WAITANY(2, requests, which, status, ierr)
      call check(got(1) .eq. total, 'MPI_BOTTOM')
      call check(which .eq. 2, 'an index counts from 1')
      call check(status(MPI_TAG) .eq. 9, 'the tag')
      call MPI_WAITANY(2, requests, which, MPI_STATUS_IGNORE, ierr)
      call check(which .eq. MPI_UNDEFINED, 'no index')
      call MPI_TYPE_FREE(located, ierr)
      call check(located .eq. MPI_DATATYPE_NULL, 'a freed handle')

      call MPI_ADDRESS(status(2), places(1), ierr)
      call MPI_ADDRESS(status(5), places(2), ierr)
      call MPI_TYPE_STRUCT(2, (/ 1, 2 /), places - places(1) + 4,
     &                     (/ MPI_REAL, MPI_INTEGER /), located, ierr)
      call MPI_TYPE_LB(located, lower, ierr)
      call MPI_TYPE_UB(located, upper, ierr)
      call check(lower .eq. 4 .and. upper .eq. 24, 'MPI_TYPE_STRUCT')

      call MPI_KEYVAL_CREATE(MPI_DUP_FN, MPI_NULL_DELETE_FN, key, 0,
     &                       ierr)
      call MPI_ATTR_PUT(MPI_COMM_WORLD, key, -7, ierr)
      call MPI_COMM_DUP(MPI_COMM_WORLD, copy, ierr)
      call MPI_ATTR_GET(copy, key, val, flag, ierr)
      call check(flag .and. val .eq. -7, 'MPI_DUP_FN')
      call MPI_ATTR_GET(MPI_COMM_WORLD, MPI_TAG_UB, val, flag, ierr)
      call check(flag .and. val .ge. 32767, 'MPI_TAG_UB')

      call MPI_BARRIER(copy, ierr)
      call check(barriers .eq. 1, 'the profiling interface')
      call check(MPI_WTIME() .ge. began, 'MPI_WTIME')
      call MPI_FINALIZE(ierr)
      contains
      include 'check.inc'
      end

      subroutine MPI_BARRIER(comm, ierr)
      implicit none
      integer comm, ierr, barriers
      common /profile/ barriers
      barriers = barriers + 1
      call PMPI_BARRIER(comm, ierr)
      end
