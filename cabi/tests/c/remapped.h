/* Whether the library has moved a byte of this process to shared memory. */
#ifndef REMAPPED_H
#define REMAPPED_H

#include "check.h"

static inline int is_remapped(const volatile void *byte) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    char line[1024], permissions[5];
    int found = 0;
    for (uintptr_t start, end; fgets(line, sizeof line, maps);)
        if (sscanf(line, "%lx-%lx %4s", &start, &end, permissions) == 3)
            found |= start <= (uintptr_t)byte && (uintptr_t)byte < end && permissions[3] == 's' &&
                     strstr(line, "farside-remapped");
    fclose(maps);
    return found;
}

#endif
