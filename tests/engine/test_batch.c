#include "support/test.h"

#include <weft/batch.h>

static void documents_end_with_their_segment_or_their_row(void **state) {
    (void)state;
    weft_batch batch = WEFT_INIT(weft_batch);
    batch.rows = 2;
    batch.row_length = 4;
    assert_int_equal(weft_batch_document_end(&batch, 1), 4);
    batch.segment_ids = (const int32_t[]){1, 1, 2, 2, 2, 0, 0, 0};
    const int64_t ends[] = {2, 2, 4, 4, 5, 8, 8, 8, -1};
    for (int64_t cell = 0; cell <= 8; cell++)
        assert_int_equal(weft_batch_document_end(&batch, cell), ends[cell]);
    assert_int_equal(weft_batch_document_end(&batch, -1), -1);
    assert_int_equal(weft_batch_document_end(NULL, 0), -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(documents_end_with_their_segment_or_their_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
