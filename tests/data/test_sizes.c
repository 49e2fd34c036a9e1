#include "fixture.h"

#include "base/system.h"
#include "data/packer.h"
#include "io/path.h"

#include <string.h>

static void write_document(wf_corpus_writer *writer, int32_t *ids, size_t count, int32_t largest) {
    wf_example example = {.ids = {ids, count}, .largest_possible_id = largest};
    assert_ok(wf_corpus_writer_add(writer, &example, &(wf_record){.first = true, .last = true}));
}

/* Adds a document of zeros that takes no room on the disk. It must be the first. */
static void start_with_hole(wf_corpus_writer *writer, int64_t tokens) {
    assert_ok(wf_folder_make("corpus"));
    assert_ok(wf_corpus_writer_open(writer, "corpus"));
    wf_file_close(&writer->tokens_file);
    assert_ok(wf_file_open(&writer->tokens_file, "corpus/tokens", WF_FILE_APPEND));
    writer->document_length = tokens - 1;
    writer->tokens_size = 2 * writer->document_length;
    assert_ok(wf_file_truncate(&writer->tokens_file, writer->tokens_size));
    write_document(writer, (int32_t[]){7}, 1, 7);
}

/* First in the program, since the peak never falls. */
static void memory_does_not_grow_with_the_corpus(void **state) {
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    print_message("AddressSanitizer holds on to freed memory\n");
    skip();
#endif
    weft_tokenizer *tokenizer = byte_tokenizer();
    wf_buffer prose = make_prose(3, 1 << 20);
    wf_file file;
    assert_ok(wf_file_open(&file, "a.txt", WF_FILE_CREATE));
    for (int i = 0; i < 48; i++)
        assert_ok(wf_file_write(&file, prose.data, prose.length));
    wf_file_close(&file);

    int64_t before = wf_system_peak_memory();
    weft_loader *loader;
    weft_loader_info info = WEFT_INIT(weft_loader_info);
    assert_ok(open_loader(&loader, "data.path=a.txt data.seq_len=4096 run.threads=2",
                          (weft_loader_options){.tokenizer = tokenizer}));
    assert_ok(weft_loader_get_info(&info, loader));
    assert_int_equal(info.tokens, 48 * prose.length + 1);
    for (int64_t step = 1; step <= info.steps_per_epoch; step++)
        assert_ok(weft_loader_read(&(weft_batch)WEFT_INIT(weft_batch), loader, step, 0, INT64_MAX));
    /* The text is 48 MiB and its tokens are 96. */
    assert_in_range(wf_system_peak_memory() - before, 0, 40 << 20);
    weft_loader_close(loader);
    wf_buffer_release(&prose);
    weft_tokenizer_close(tokenizer);
}

static void offsets_and_lengths_pass_32_bits(void **state) {
    (void)state;
    const int64_t row_length = 1 << 20, hole = ((int64_t)1 << 32) + 1;
    wf_corpus_writer writer;
    start_with_hole(&writer, hole);
    write_document(&writer, (int32_t[]){70000, 5}, 2, 70000);
    assert_ok(wf_corpus_writer_finish(&writer));
    wf_corpus_writer_close(&writer);

    wf_corpus corpus;
    assert_ok(wf_corpus_open(&corpus, "corpus"));
    for (int packing = WF_PACKING_CONCAT; packing <= WF_PACKING_BEST_FIT; packing++) {
        wf_packer *packer;
        wf_packer_options options = {(enum wf_packing)packing, row_length};
        assert_ok(wf_packer_open(&packer, &corpus, &options));
        assert_int_equal(wf_packer_rows(packer), 4097);
        wf_packer_seek(packer, 4096);
        int32_t ids[3] = {0};
        int64_t count = 0;
        for (wf_piece piece; wf_packer_next(&piece, packer); count += piece.length) {
            assert_in_range(piece.length, 1, 3 - count);
            wf_corpus_read_ids(ids + count, &corpus, &piece.document, piece.start, piece.length);
        }
        assert_memory_equal(ids, ((int32_t[]){7, 70000, 5}), sizeof ids);
        wf_packer_close(packer);
    }
    wf_corpus_close(&corpus);
}

static void ids_take_16_bits_only_when_they_fit(void **state) {
    (void)state;
    test_write("a.jsonl", "{\"input_ids\": [0, 65535, 1]}\n{\"input_ids\": [65536, 70000]}\n"
                          "{\"input_ids\": [1, 2], \"labels\": [1, 65535]}\n"
                          "{\"input_ids\": [1, 2], \"labels\": [1, 65534]}\n");
    assert_rows("data.path=a.jsonl data.seq_len=9",
                "0>65535 65535>1 1 | 65536>70000 70000 | 1>65535 2 | 1>65534 2");
    wf_names entries;
    wf_corpus corpus;
    char *folder;
    assert_ok(wf_folder_list(&entries, "weft"));
    assert_ok(wf_text_format(&folder, "weft/%s/files", entries.items[0]));
    assert_ok(wf_corpus_open(&corpus, folder));
    assert_int_equal(corpus.tokens.size, 3 * 2 + 2 * 4 + 4 * 4 + 4 * 2);
    wf_corpus_close(&corpus);
    wf_free(folder);
    wf_names_release(&entries);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(memory_does_not_grow_with_the_corpus),
        test_in_scratch(offsets_and_lengths_pass_32_bits),
        test_in_scratch(ids_take_16_bits_only_when_they_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
