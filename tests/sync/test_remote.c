/* A receiver on a network file system, which this program's fstatfs stands in for. */
#include "support/test.h"

#include "sync/weights.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <xxhash.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the system's are reserved */
int fstatfs(int descriptor, struct statfs *out) {
    (void)descriptor;
    *out = (struct statfs){.f_type = NFS_SUPER_MAGIC};
    return 0;
}

static void a_version_outlives_a_file_that_goes_stale(void **state) {
    (void)state;
    static const char bytes[] = "headbody";
    wf_sync_file file = {"model.safetensors", 8, 4, XXH3_64bits(bytes, 4)};
    wf_sync_tensor tensor = {{"a", WF_DTYPE_F32, {1, {1}}}, 0, 4, 4, XXH3_64bits(bytes + 4, 4)};
    wf_buffer text = {0};
    assert_ok(wf_sync_manifest_format(&text, &(wf_sync_contents){1, 0, &file, 1, &tensor, 1}));
    test_write("version/manifest.json", text.data);
    test_write("version/model.safetensors", bytes);
    wf_buffer_release(&text);

    weft_receiver *receiver;
    weft_weights *weights;
    assert_ok(weft_receiver_open(&receiver, "version", NULL));
    assert_ok(weft_receiver_take(&weights, receiver, 120));
    weft_receiver_close(receiver);
    assert_non_null(weights);
    /* As with a stale file, a mapping would now give SIGBUS. */
    assert_int_equal(truncate("version/model.safetensors", 0), 0);
    assert_ok(wf_weights_verify(weights, 1));
    assert_string_equal(weights->route, "whole");
    weft_weights_free(weights);
}

int main(void) {
    const struct CMUnitTest tests[] = {test_in_scratch(a_version_outlives_a_file_that_goes_stale)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
