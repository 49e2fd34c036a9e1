/* Which fields records are read from, for formats whose cells do not show their own types. */
#ifndef WF_DATA_FIELD_KIND_H
#define WF_DATA_FIELD_KIND_H

#include "config/settings.h"

typedef enum wf_field_kind {
    WF_FIELD_UNREAD,
    WF_FIELD_STRING,
    WF_FIELD_LIST,
    WF_FIELD_EITHER, /* a string, or a list of messages */
    WF_FIELD_EXTRA   /* a list that goes with another field, and is not read without that */
} wf_field_kind;

/* A name may differ in case. */
wf_field_kind wf_field_kind_of(const char *name, const wf_columns *columns);

#endif
