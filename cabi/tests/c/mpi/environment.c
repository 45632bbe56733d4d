/* What a program can ask before, and apart from, communication. */
#include <unistd.h>

#include "test.h"

int main(void) {
    int major, minor, level, is_set;
    MPI_Get_version(&major, &minor);
    CHECK(major == 5 && minor == 0);
    MPI_Abi_get_version(&major, &minor);
    CHECK(major == 1 && minor == 0);
    MPI_Info info;
    MPI_Abi_get_info(&info);
    CHECK(info_says(info, "mpi_aint_size", "8") && info_says(info, "mpi_count_size", "8"));

    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    MPI_Query_thread(&major);
    CHECK(level == MPI_THREAD_FUNNELED && major == level);
    CHECK(info_says(MPI_INFO_ENV, "maxprocs", "2"));
    return_errors();

    int16_t yes = -1, no = -1;
    MPI_Abi_get_fortran_booleans(2, &yes, &no, &is_set);
    CHECK(is_set && yes == 1 && no == 0);
    MPI_Abi_get_fortran_info(&info);
    CHECK(info_says(info, "mpi_real_size", "4") && info_says(info, "mpi_real8_supported", "true"));
    FAILS(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI);

    char name[MPI_MAX_PROCESSOR_NAME], host[MPI_MAX_PROCESSOR_NAME];
    gethostname(host, sizeof host);
    MPI_Get_processor_name(name, &level);
    CHECK(!strcmp(name, host) && level == strlen(host));

    double before = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - before >= 0.002 && MPI_Wtick() > 0 && MPI_Wtick() < 0.1);
    CHECK_EQ(MPI_Pcontrol(1, "ignored"), MPI_SUCCESS);
    return MPI_Finalize();
}
