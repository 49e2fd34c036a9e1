#include "support/test.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/publish.h"

#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char scratch[PATH_MAX];
static char captured[1 << 16];

void test_expect_status(weft_status actual, weft_status expected, const char *words,
                        const char *file, int line) {
    if (actual == expected && strstr(weft_last_error(), words))
        return;
    print_error("expected status %d with \"%s\", got %d: %s\n", expected, words, actual,
                actual == WEFT_OK ? "success" : weft_last_error());
    _fail(file, line);
}

void test_expect_near(double actual, double expected, double tolerance, const char *file,
                      int line) {
    if (fabs(actual - expected) <= tolerance)
        return;
    print_error("%.9g is not within %.3g of %.9g\n", actual, tolerance, expected);
    _fail(file, line);
}

int test_enter(void **state) {
    (void)state;
    const char *temporary = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/weft-test-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(scratch) || chdir(scratch) != 0)
        return -1;
    return setenv("XDG_CACHE_HOME", scratch, 1);
}

int test_leave(void **state) {
    (void)state;
    return chdir("/") == 0 && wf_path_remove(scratch) == WEFT_OK ? 0 : -1;
}

void test_write(const char *path, const char *text) {
    assert_ok(wf_publish_file(path, text, strlen(text)));
}

static void capture(weft_log_level level, const char *message, void *user) {
    (void)user;
    size_t length = strlen(captured);
    if (level != WEFT_LOG_PROGRESS)
        snprintf(captured + length, sizeof captured - length, "%s\n", message);
}

void test_capture_log(void) {
    captured[0] = '\0';
    weft_log_set(capture, NULL);
}

bool test_logged(const char *words) {
    return strstr(captured, words) != NULL;
}

/* Few machines have such a locale installed, so this writes one in glibc's compiled form. */
void test_use_decimal_comma(void) {
    static const struct {
        uint32_t magic, count, offsets[6];
        char point[2], separator[1], grouping[1];
        uint32_t wide_point, wide_separator;
        char codeset[8];
    } numeric = {0x20031114, 6, {32, 34, 35, 36, 40, 44}, ",", "", "", ',', 0, "UTF-8"};
    char *folder;
    assert_ok(wf_publish_file("locales/comma/LC_NUMERIC", &numeric, sizeof numeric));
    assert_ok(wf_path_absolute(&folder, "locales"));
    assert_int_equal(setenv("LOCPATH", folder, 1), 0);
    wf_free(folder);
    if (!setlocale(LC_NUMERIC, "comma")) {
        print_message("this C library cannot load a locale in glibc's form\n");
        skip();
    }
}
