/* Loads its MPI only later, as Python does: runs the `main` of the library that it is given. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    return ((int (*)(int, char **))dlsym(library, "main"))(argc - 1, argv + 1);
}
