/* Special tokens that the data uses and a frozen embedding cannot learn. A base model often has
 * rows for chat tokens that pre-training never touched. */
#ifndef WF_RECIPE_UNTRAINED_H
#define WF_RECIPE_UNTRAINED_H

#include <weft/engine.h>
#include <weft/loader.h>

/* Collective. Warns of those in the first rows whose embedding or head row is frozen, and is next
 * to nothing or a copy of another. `tokenizer` may be NULL. */
weft_status wf_warn_of_untrained_tokens(weft_engine *engine, weft_loader *loader,
                                        const weft_tokenizer *tokenizer);

#endif
