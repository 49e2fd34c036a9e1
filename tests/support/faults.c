#include "support/faults.h"

#include "support/test.h"

#include "io/file.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static struct rlimit usual_limit;

void test_fill_disk(int64_t bytes) {
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual_limit), 0);
    struct rlimit limit = {.rlim_cur = (rlim_t)bytes, .rlim_max = usual_limit.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

void test_free_disk(void) {
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual_limit), 0);
}

int64_t test_file_size(const char *path) {
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    return info.st_size;
}

void test_flip_bits(const char *path, int64_t offset, unsigned mask) {
    wf_file file;
    unsigned char byte = 0;
    assert_ok(wf_file_open(&file, path, WF_FILE_UPDATE));
    assert_ok(wf_file_read_at(&byte, 1, &file, offset));
    byte ^= (unsigned char)mask;
    assert_ok(wf_file_write_at(&file, &byte, 1, offset));
    wf_file_close(&file);
}

const char *test_read(const char *path) {
    static wf_buffer text;
    text.length = 0;
    assert_ok(wf_file_load(&text, path, SIZE_MAX));
    return text.data;
}
