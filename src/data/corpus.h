/* Tokenized documents on disk, as three files in the machine's byte order:
 *
 * tokens   Each document's ids and then, if it has labels, each label plus one, or 0 for none. A
 *          document's numbers take 16 bits each when they all fit, and otherwise 32. A
 *          preference pair is one document, and ends with the length of its chosen side in 64 bits.
 * index    64 bits a document: the offset at which it ends in `tokens`, above wf_index_flags.
 * summary  A wf_corpus_summary. */
#ifndef WF_DATA_CORPUS_H
#define WF_DATA_CORPUS_H

#include "data/mapping.h"
#include "data/record.h"
#include "data/remarks.h"

/* Part of the cache's key. Raise it when these files change, or the tokens that some data gives. */
enum {
    WF_CORPUS_VERSION = 5
};

enum wf_index_flags {
    WF_INDEX_WIDE = 1,
    WF_INDEX_LABELLED = 2,
    WF_INDEX_PAIR = 4,
    WF_INDEX_FLAG_BITS = 3
};

/* The greatest of something, and the first record to reach it. */
typedef struct wf_extreme {
    int64_t value;
    int64_t source;
    int64_t line;
} wf_extreme;

/* Enough to check and describe a cached corpus as if its files had just been read. */
typedef struct wf_corpus_summary {
    int64_t documents;
    int64_t tokens;
    int64_t chats;
    int64_t empty_records; /* with no tokens, which are not documents */
    int64_t padding;       /* positions that attention masks took out */
    wf_extreme largest_id;
    wf_extreme longest_labelled; /* 0 when no record has labels */
    uint64_t fingerprint; /* of the ids, labels and ends; runs keep it, so never of this layout */
    wf_remarks remarks;
} wf_corpus_summary;

/* Zeroed, it is closed. */
typedef struct wf_corpus_writer {
    wf_corpus_summary summary;
    wf_file tokens_file, index_file, summary_file;
    wf_buffer tokens, index; /* not yet written */
    int64_t tokens_size;
    int64_t document_length; /* so far */
    wf_hasher *hasher;
} wf_corpus_writer;

/* Close the writer even after a failure. */
weft_status wf_corpus_writer_open(wf_corpus_writer *out, const char *folder);
weft_status wf_corpus_writer_add(wf_corpus_writer *writer, const wf_example *example,
                                 const wf_record *record);
weft_status wf_corpus_writer_finish(wf_corpus_writer *writer);
void wf_corpus_writer_close(wf_corpus_writer *writer);

/* Zeroed, it is closed. Reading changes which pages are resident, so it is not thread safe. */
typedef struct wf_corpus {
    wf_corpus_summary summary;
    wf_mapping tokens, index;
} wf_corpus;

typedef struct wf_document {
    int64_t offset; /* in bytes */
    int64_t length; /* in tokens; at least 1 */
    int64_t width;  /* bytes for each number */
    bool labelled;
    bool is_pair;
} wf_document;

/* Trusts the files, which the cache has checked. Close the corpus even after a failure. */
weft_status wf_corpus_open(wf_corpus *out, const char *folder);
void wf_corpus_close(wf_corpus *corpus);

wf_document wf_corpus_document(wf_corpus *corpus, int64_t number);

/* Of a preference pair: the tokens before its rejected side. */
int64_t wf_corpus_chosen_length(wf_corpus *corpus, const wf_document *pair);

/* Both read positions [start, start + count). A position's label is what the one before it must
 * predict: the id itself in a document that has no labels. */
void wf_corpus_read_ids(int32_t *out, wf_corpus *corpus, const wf_document *document, int64_t start,
                        int64_t count);
void wf_corpus_read_labels(int32_t *out, wf_corpus *corpus, const wf_document *document,
                           int64_t start, int64_t count);

#endif
