/* Each case is a small program that is wrong if `wrong` is set, and otherwise its corrected twin.
   A report must name every line of the case that ends in `// !`. Three ranks run it.

   With the name of a case as its argument a program runs that wrongly, and with none every twin. */
#ifndef CASES_H
#define CASES_H

#include <unistd.h>

#include "check.h"

static int wrong;

struct Case {
    const char *name;
    void (*body)(void);
};

#define CASE(name) {#name, name}

static inline void run_cases(const struct Case *cases, int count, const char *chosen,
                             void (*before)(void), void (*after)(void)) {
    wrong = chosen != NULL;
    for (int i = 0; i < count; i++)
        if (!chosen || !strcmp(chosen, cases[i].name)) {
            before();
            cases[i].body();
            after();
            printf("%s passed\n", cases[i].name);
        }
}

/* Lets the other ranks go first, in real time only: the race is then hidden, but still a race. */
static inline void lag(void) { usleep(20000); }

#endif
