AC_INIT([job], [1])
AC_PROG_CC([mpicc])
AC_PROG_CXX([mpicxx])
AC_PROG_FC([mpifort])
AC_CHECK_FUNC([MPI_Comm_c2f], [], [AC_MSG_ERROR([no MPI for C])])
AC_FC_LIBRARY_LDFLAGS
AC_FC_WRAPPERS
AC_LANG([C++])
AC_CHECK_HEADER([mpi.h], [], [AC_MSG_ERROR([no MPI for C++])])
AC_LANG([Fortran])
AC_LINK_IFELSE([AC_LANG_PROGRAM([], [      use mpi_f08
      call MPI_Init()])], [], [AC_MSG_ERROR([no MPI for Fortran])])
AC_OUTPUT
