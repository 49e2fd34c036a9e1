#include "data/field_kind.h"

#include "base/memory.h"

#include <strings.h>

typedef struct field {
    const char *name;
    wf_field_kind kind;
} field;

wf_field_kind wf_field_kind_of(const char *name, const wf_columns *columns) {
    const field fields[] = {
        {columns->text, WF_FIELD_STRING},
        {columns->prompt, WF_FIELD_EITHER},
        {columns->completion, WF_FIELD_EITHER},
        {columns->messages, WF_FIELD_LIST},
        {columns->chosen, WF_FIELD_EITHER},
        {columns->rejected, WF_FIELD_EITHER},
        {"text", WF_FIELD_STRING},
        {"input_ids", WF_FIELD_LIST},
        {"prompt", WF_FIELD_EITHER},
        {"completion", WF_FIELD_EITHER},
        {"messages", WF_FIELD_LIST},
        {"conversations", WF_FIELD_LIST},
        {"chosen", WF_FIELD_EITHER},
        {"rejected", WF_FIELD_EITHER},
        {"conversation", WF_FIELD_LIST},
        {"response", WF_FIELD_EITHER},
        {"question", WF_FIELD_STRING},
        {"problem", WF_FIELD_STRING},
        {"answer", WF_FIELD_STRING},
        {"instruction", WF_FIELD_STRING},
        {"output", WF_FIELD_STRING},
        {"labels", WF_FIELD_EXTRA},
        {"attention_mask", WF_FIELD_EXTRA},
        {"tools", WF_FIELD_EXTRA},
        {"history", WF_FIELD_EXTRA},
    };
    for (size_t i = 0; i < WF_COUNT(fields); i++)
        if (fields[i].name && strcasecmp(fields[i].name, name) == 0)
            return fields[i].kind;
    return WF_FIELD_UNREAD;
}
