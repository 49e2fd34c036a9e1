#include "io/tfrecord.h"

#include "base/memory.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "numbers are stored as they are in memory");

enum {
    SCAN_BLOCK = 4096
};

/* A bit at a time, since a step's record is a few hundred bytes. */
uint32_t wf_crc32c(const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const unsigned char *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (0x82f63b78U & (0U - (crc & 1)));
    }
    return ~crc;
}

static uint32_t masked_crc(const void *bytes, size_t size) {
    uint32_t crc = wf_crc32c(bytes, size);
    return (crc >> 15 | crc << 17) + 0xa282ead8U;
}

static weft_status append_checked(wf_buffer *out, const void *bytes, size_t size) {
    uint32_t crc = masked_crc(bytes, size);
    WF_TRY(wf_buffer_append(out, bytes, size));
    return wf_buffer_append(out, &crc, sizeof crc);
}

static bool is_followed_by_its_crc(const char *bytes, size_t size) {
    uint32_t crc = masked_crc(bytes, size);
    return memcmp(bytes + size, &crc, sizeof crc) == 0;
}

weft_status wf_tfrecord_append(wf_buffer *out, const void *payload, size_t size) {
    uint64_t length = size;
    WF_TRY(append_checked(out, &length, sizeof length));
    return append_checked(out, payload, size);
}

/* Reads the record at `begin`, whose first bytes are `head`, if there is a whole one. */
static weft_status read_record(bool *whole, wf_buffer *payload, const char *head,
                               const wf_file *file, int64_t size, int64_t begin) {
    uint64_t length, room = (uint64_t)(size - begin - WF_TFRECORD_HEAD - WF_TFRECORD_TAIL);
    memcpy(&length, head, sizeof length);
    *whole = length > 0 && length <= room && is_followed_by_its_crc(head, sizeof length);
    if (!*whole)
        return WEFT_OK;
    WF_TRY(WF_RESERVE(payload->data, payload->capacity, length + WF_TFRECORD_TAIL));
    WF_TRY(
        wf_file_read_at(payload->data, length + WF_TFRECORD_TAIL, file, begin + WF_TFRECORD_HEAD));
    *whole = is_followed_by_its_crc(payload->data, length);
    payload->length = length;
    payload->data[length] = '\0';
    return WEFT_OK;
}

weft_status wf_tfrecord_find(int64_t *begin, wf_buffer *payload, const wf_file *file, int64_t size,
                             int64_t from, int64_t before) {
    before = wf_min(before, size - WF_TFRECORD_HEAD - WF_TFRECORD_TAIL);
    char block[SCAN_BLOCK + WF_TFRECORD_HEAD];
    for (; from < before; from += SCAN_BLOCK) {
        int64_t places = wf_min(SCAN_BLOCK, before - from);
        WF_TRY(wf_file_read_at(block, (size_t)places + WF_TFRECORD_HEAD, file, from));
        for (int64_t i = 0; i < places; i++) {
            bool whole;
            *begin = from + i;
            WF_TRY(read_record(&whole, payload, block + i, file, size, *begin));
            if (whole)
                return WEFT_OK;
        }
    }
    *begin = -1;
    return WEFT_OK;
}
