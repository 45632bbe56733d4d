/* Prints the layout of each type of the ABI. */
#include <mpi.h>
#include <stddef.h>
#include <stdio.h>

#define TYPE(type) printf(#type " %zu %zu\n", sizeof(type), _Alignof(type))
#define INTEGER(type) printf(#type " %s\n", _Generic((type)0, long: "long", default: "other"))
#define FIELD(name) printf(#name " %zu\n", offsetof(MPI_Status, name))

int main(void) {
    INTEGER(MPI_Aint), INTEGER(MPI_Count), INTEGER(MPI_Offset);
    TYPE(MPI_Aint), TYPE(MPI_Count), TYPE(MPI_Offset), TYPE(MPI_Status);
    FIELD(MPI_SOURCE), FIELD(MPI_TAG), FIELD(MPI_ERROR), FIELD(MPI_internal);
    TYPE(MPI_Comm), TYPE(MPI_Datatype), TYPE(MPI_Errhandler), TYPE(MPI_File), TYPE(MPI_Group);
    TYPE(MPI_Info), TYPE(MPI_Message), TYPE(MPI_Op), TYPE(MPI_Request), TYPE(MPI_Session);
    TYPE(MPI_Win), TYPE(MPI_T_enum), TYPE(MPI_T_cvar_handle), TYPE(MPI_T_pvar_handle);
    TYPE(MPI_T_pvar_session), TYPE(MPI_T_event_registration), TYPE(MPI_T_event_instance);
    TYPE(MPI_T_cb_safety), TYPE(MPI_T_source_order);
}
