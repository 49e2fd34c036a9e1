#include "text/pair_counts.h"

#include "base/heap.h"

typedef struct pair_record {
    wf_counted_pair pair;
    int32_t latest_sighting; /* -1 when there is none */
    bool has_grown;          /* since it was last queued */
} pair_record;

/* A word that held the pair once, and may still. */
typedef struct sighting {
    int32_t word;
    int32_t earlier;
} sighting;

typedef struct word_record {
    int32_t *symbols;
    size_t length;
} word_record;

struct wf_pair_counts {
    const int64_t *frequencies;
    word_record *words;
    int32_t *symbols; /* all the words' */

    wf_pairs index_of_pair;
    pair_record *records; /* [index_of_pair.count] */
    size_t record_capacity;
    sighting *sightings;
    size_t sighting_count;
    size_t sighting_capacity;
    int32_t *grown; /* the records that have grown */
    size_t grown_count;
    size_t grown_capacity;

    /* Keyed by minus the count. A count that falls is corrected only when it reaches the top. */
    wf_heap queue;
};

static weft_status find_record(int32_t *index, wf_pair_counts *counts, int32_t left,
                               int32_t right) {
    *index = wf_pairs_find(&counts->index_of_pair, left, right);
    if (*index >= 0)
        return WEFT_OK;
    *index = (int32_t)counts->index_of_pair.count;
    WF_TRY(WF_RESERVE(counts->records, counts->record_capacity, *index + 1));
    counts->records[*index] = (pair_record){{left, right, 0}, -1, false};
    return wf_pairs_set(&counts->index_of_pair, left, right, *index);
}

static weft_status add_sighting(wf_pair_counts *counts, pair_record *record, int32_t word) {
    if (record->latest_sighting >= 0 && counts->sightings[record->latest_sighting].word == word)
        return WEFT_OK;
    if (counts->sighting_count == INT32_MAX)
        return wf_fail(WEFT_ERROR_MEMORY, "too many distinct words; learn from less text");
    WF_TRY(WF_RESERVE(counts->sightings, counts->sighting_capacity, counts->sighting_count + 1));
    counts->sightings[counts->sighting_count] = (sighting){word, record->latest_sighting};
    record->latest_sighting = (int32_t)counts->sighting_count++;
    return WEFT_OK;
}

static weft_status count_pair(wf_pair_counts *counts, int32_t left, int32_t right, int32_t word) {
    int32_t index;
    WF_TRY(find_record(&index, counts, left, right));
    pair_record *record = &counts->records[index];
    record->pair.count += counts->frequencies[word];
    if (!record->has_grown) {
        WF_TRY(WF_RESERVE(counts->grown, counts->grown_capacity, counts->grown_count + 1));
        counts->grown[counts->grown_count++] = index;
        record->has_grown = true;
    }
    return add_sighting(counts, record, word);
}

static void uncount_pair(wf_pair_counts *counts, int32_t left, int32_t right, int32_t word) {
    int32_t index = wf_pairs_find(&counts->index_of_pair, left, right);
    counts->records[index].pair.count -= counts->frequencies[word];
}

static weft_status count_words(wf_pair_counts *counts, const wf_strings *words) {
    WF_TRY(WF_NEW(counts->words, words->count));
    WF_TRY(WF_NEW(counts->symbols, words->bytes.length));
    int32_t *symbols = counts->symbols;
    for (int32_t word = 0; (size_t)word < words->count; word++) {
        wf_bytes bytes = wf_strings_get(words, word);
        counts->words[word] = (word_record){symbols, bytes.length};
        for (size_t i = 0; i < bytes.length; i++) {
            symbols[i] = (uint8_t)bytes.data[i];
            if (i > 0)
                WF_TRY(count_pair(counts, symbols[i - 1], symbols[i], word));
        }
        symbols += bytes.length;
    }
    return WEFT_OK;
}

weft_status wf_pair_counts_open(wf_pair_counts **out, const wf_strings *words,
                                const int64_t *frequencies) {
    WF_TRY(WF_NEW(*out, 1));
    (*out)->frequencies = frequencies;
    weft_status status = count_words(*out, words);
    if (status != WEFT_OK) {
        wf_pair_counts_close(*out);
        *out = NULL;
    }
    return status;
}

void wf_pair_counts_close(wf_pair_counts *counts) {
    if (!counts)
        return;
    wf_free(counts->words);
    wf_free(counts->symbols);
    wf_pairs_release(&counts->index_of_pair);
    wf_free(counts->records);
    wf_free(counts->sightings);
    wf_free(counts->grown);
    wf_free(counts->queue.entries);
    wf_free(counts);
}

static weft_status enqueue(wf_pair_counts *counts, int32_t index) {
    int64_t count = counts->records[index].pair.count;
    counts->records[index].has_grown = false;
    return count > 0 ? wf_heap_push(&counts->queue, -count, index) : WEFT_OK;
}

weft_status wf_pair_counts_best(wf_counted_pair *out, wf_pair_counts *counts) {
    while (counts->grown_count > 0)
        WF_TRY(enqueue(counts, counts->grown[--counts->grown_count]));
    while (counts->queue.count > 0) {
        wf_heap_entry top = counts->queue.entries[0];
        *out = counts->records[top.item].pair;
        if (out->count == -top.key)
            return WEFT_OK;
        WF_TRY(enqueue(counts, wf_heap_pop(&counts->queue).item));
    }
    *out = (wf_counted_pair){0};
    return WEFT_OK;
}

static weft_status merge_in_word(wf_pair_counts *counts, wf_counted_pair pair, int32_t merged,
                                 int32_t word) {
    int32_t *symbols = counts->words[word].symbols;
    size_t length = counts->words[word].length, kept = 0;
    for (size_t at = 0; at < length; at++) {
        if (symbols[at] != pair.left || at + 1 == length || symbols[at + 1] != pair.right) {
            symbols[kept++] = symbols[at];
            continue;
        }
        uncount_pair(counts, pair.left, pair.right, word);
        if (kept > 0) {
            uncount_pair(counts, symbols[kept - 1], pair.left, word);
            WF_TRY(count_pair(counts, symbols[kept - 1], merged, word));
        }
        if (++at + 1 < length) {
            uncount_pair(counts, pair.right, symbols[at + 1], word);
            WF_TRY(count_pair(counts, merged, symbols[at + 1], word));
        }
        symbols[kept++] = merged;
    }
    counts->words[word].length = kept;
    return WEFT_OK;
}

weft_status wf_pair_counts_merge(wf_pair_counts *counts, wf_counted_pair pair, int32_t merged) {
    int32_t index = wf_pairs_find(&counts->index_of_pair, pair.left, pair.right);
    int32_t at = counts->records[index].latest_sighting;
    counts->records[index].latest_sighting = -1;
    for (; at >= 0; at = counts->sightings[at].earlier)
        WF_TRY(merge_in_word(counts, pair, merged, counts->sightings[at].word));
    return WEFT_OK;
}
