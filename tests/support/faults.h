/* Real faults for tests: a disk that fills, and files that are damaged. */
#ifndef WF_TESTS_FAULTS_H
#define WF_TESTS_FAULTS_H

#include <stdint.h>

/* Until the disk is freed, a write fails where it would take a file past `bytes`. Print nothing
 * meanwhile, since the test's own output may be a file. */
void test_fill_disk(int64_t bytes);
void test_free_disk(void);

int64_t test_file_size(const char *path);

/* Flipping the same bits again undoes it. */
void test_flip_bits(const char *path, int64_t offset, unsigned mask);

/* A whole text file, valid until the next call. */
const char *test_read(const char *path);

#endif
