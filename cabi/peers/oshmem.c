/* The named handles of Open MPI's liboshmem.so.40 are variables. These are our shmem.h's values. */
void *oshmem_ctx_default = (void *)1;
void *oshmem_team_world = (void *)1;
void *oshmem_team_shared = (void *)2;
