/* Publishing a sync folder over HTTP; docs/weight-sync.md gives the routes. */
#ifndef WF_SYNC_PUBLISHER_H
#define WF_SYNC_PUBLISHER_H

#include <weft/sync.h>

/* As weft_publisher_open, with this many threads to make deltas. */
weft_status wf_publisher_open(weft_publisher **out, const char *folder, const char *listen,
                              int threads);

#endif
