/* An auditor for the loader (see rtld-audit(7)), which turns each search for an MPI library to the
 * file of that name beside this one. Unlike LD_LIBRARY_PATH it outranks DT_RPATH and a full path
 * given to dlopen, and unlike LD_PRELOAD it adds no symbol to a program that wants no MPI.
 *
 * It is linked to no C library. An auditor would get a second copy, which confuses Valgrind. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <sys/syscall.h>

/* The build script writes it. A failure is a negative number. */
__attribute__((visibility("hidden"))) long system_call(long, long, const char *, void *, long);

/* The loader holds its lock during a search, so threads can share these. */
static char answer[PATH_MAX], followed[2 * PATH_MAX], link_text[PATH_MAX];
/* The end of our folder's path, with which `answer` begins. */
static char *in_folder;

static char *append(char *end, const char *text) {
    while ((*end = *text++)) end++;
    return end;
}

static int begins(const char *text, const char *prefix) {
    while (*prefix && *prefix == *text) prefix++, text++;
    return !*prefix;
}

static char *file_name(const char *path) {
    const char *name = path;
    for (; *path; path++)
        if (*path == '/') name = path + 1;
    return (char *)name;
}

static int exists(const char *path) { return !system_call(SYS_faccessat, AT_FDCWD, path, 0, 0); }

static int is_of_interest(const char *path) {
    const char *name = file_name(path), *end = name;
    while (*end) end++;
    int fits = end - name <= NAME_MAX && end - path < PATH_MAX;
    return fits && (begins(name, "libmpi") || begins(name, "liboshmem"));
}

/* Whether we have a library with the name and major version of `path`. If so, it is in `answer`. */
static int have(const char *subfolder, const char *path) {
    char *name = append(in_folder, subfolder);
    append(name, file_name(path));
    while (*name && !begins(name, ".so.")) name++;
    if (!*name) return 0;
    for (name += 4; *name >= '0' && *name <= '9';) name++;
    *name = 0;
    return exists(answer);
}

/* A name with no version, such as libmpi.so, is a link that says which ABI is meant. */
static int have_target(const char *path) {
    append(followed, path);
    for (int links = 0; links < 8; links++) {
        long length = system_call(SYS_readlinkat, AT_FDCWD, followed, link_text, sizeof link_text - 1);
        if (length < 0) return 0;
        link_text[length] = 0;
        append(*link_text == '/' ? followed : file_name(followed), link_text);
        if (is_of_interest(followed) && have("", followed)) return 1;
    }
    return 0;
}

/* Finds our own path among those in LD_AUDIT. */
__attribute__((constructor)) static void find_folder(int argc, char **argv, char **environment) {
    while (*environment && !begins(*environment, "LD_AUDIT=")) environment++;
    if (!*environment) return;
    char *end = answer;
    for (const char *next = *environment + sizeof "LD_AUDIT"; *next; next++) {
        if (*next == ':' || end - answer > PATH_MAX - 2 * NAME_MAX) end = answer;
        else *end++ = *next;
        if (begins(next, "/farside-audit.so")) {
            in_folder = end;
            return;
        }
    }
}

/* The first version has all that we use, and every loader takes it. */
unsigned la_version(unsigned version) { return in_folder ? 1 : 0; }

char *la_objsearch(const char *path, uintptr_t *cookie, unsigned stage) {
    if (!is_of_interest(path)) return (char *)path;
    if (have("", path) || (file_name(path) != path && have_target(path))) return answer;
    /* The default folders come last, after every place where the real library is likely to be. */
    if (stage == LA_SER_DEFAULT && have("fallback/", path) && !exists(path)) return answer;
    return (char *)path;
}
