/* What the functions that encode each shape of record share. */
#ifndef WF_DATA_SHAPE_H
#define WF_DATA_SHAPE_H

#include "data/fields.h"
#include "data/record.h"

typedef struct wf_named_field {
    const char *name;
    const json_t *value; /* NULL when the record has none */
} wf_named_field;

/* A record on its way to becoming an example. */
typedef struct wf_subject {
    const json_t *fields;
    wf_named_field lead;   /* the field that gave it its shape; a pair may have none */
    wf_named_field answer; /* the one to encode, unless the lead holds everything */
    wf_named_field rival;  /* in a pair, the other answer */
    const wf_record *record;
    const wf_record_rules *rules;
    wf_encoder *encoder;
    json_t *posed; /* unless NULL, only the prompt is encoded; see wf_record_pose */
} wf_subject;

/* Each appends one document to `out`, with labels unless it is plain text. */
weft_status wf_encode_ids(wf_example *out, const wf_subject *from);
weft_status wf_encode_text(wf_example *out, const wf_subject *from);
weft_status wf_encode_completion(wf_example *out, const wf_subject *from);
weft_status wf_encode_messages(wf_example *out, const wf_subject *from);
weft_status wf_encode_instruction(wf_example *out, const wf_subject *from);

/* What those come to under `posed`. A chat loses a last message that is the assistant's. */
weft_status wf_pose_text(wf_example *out, const wf_subject *from);
weft_status wf_pose_chat(wf_example *out, const wf_subject *from, json_t *messages,
                         const json_t *tools);

#endif
