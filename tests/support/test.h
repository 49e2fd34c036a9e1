/* cmocka, and the assertions and scratch folders that every C test shares. */
#ifndef WF_TESTS_TEST_H
#define WF_TESTS_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <weft/common.h>

#define assert_ok(call) test_expect_status(call, WEFT_OK, "", __FILE__, __LINE__)

/* The call fails with this status, and its message contains `words`. */
#define assert_fails(call, status, words)                                                          \
    test_expect_status(call, status, words, __FILE__, __LINE__)

/* Fails on NaN, which cmocka's own comparison lets through. */
#define assert_near(actual, expected, tolerance)                                                   \
    test_expect_near(actual, expected, tolerance, __FILE__, __LINE__)

void test_expect_status(weft_status actual, weft_status expected, const char *words,
                        const char *file, int line);
void test_expect_near(double actual, double expected, double tolerance, const char *file, int line);

/* Runs a test inside a new, empty working folder, which is removed afterwards. */
#define test_in_scratch(test) cmocka_unit_test_setup_teardown(test, test_enter, test_leave)
int test_enter(void **state);
int test_leave(void **state);

/* Writes a text file, and any folders above it. */
void test_write(const char *path, const char *text);

/* Sets LC_NUMERIC to a locale that writes 1,5, or skips the test. Needs a scratch folder. */
void test_use_decimal_comma(void);

/* Starts collecting the library's messages, and forgets those so far. */
void test_capture_log(void);
bool test_logged(const char *words);

#endif
