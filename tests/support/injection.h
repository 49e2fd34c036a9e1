/* Fails the Nth call of a kind, and counts the memory that is held. The linker sends a program's
 * calls through here if tests/CMakeLists.txt lists it for that. Libraries that it loads
 * go their own way, but for Jansson. Flushes are counted and not carried out. */
#ifndef WF_TESTS_INJECTION_H
#define WF_TESTS_INJECTION_H

#include <stdbool.h>
#include <stdint.h>

typedef enum fault_kind {
    FAULT_NONE,
    FAULT_ALLOCATION,      /* Weft's own, on the heap or mapped */
    FAULT_JSON_ALLOCATION, /* Jansson's */
    FAULT_DISK             /* a write, flush or rename, or a new file, folder, link or size */
} fault_kind;

/* Zeroed, nothing is counted. */
typedef struct fault {
    fault_kind kind;
    int64_t at;         /* which call of that kind, from 1; 0 only counts them */
    bool lasts;         /* the later ones fail too */
    bool kills;         /* SIGKILL in place of a failure; a write gets half way first */
    const char *within; /* only calls whose path has this in it; may be NULL */

    /* These hear of each counted call, and each rename that succeeds, on any thread; may be NULL.
     */
    void (*on_call)(int64_t number);
    void (*on_rename)(const char *destination);
} fault;

/* While no thread of the library is at work. Disarming returns how many calls were counted. */
void fault_arm(fault planned);
int64_t fault_disarm(void);

/* Bytes on the heap and in mappings. Only differences mean anything. */
int64_t fault_held_bytes(void);

#endif
