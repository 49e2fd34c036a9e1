/* What is built in, listed once for both the settings table and the layers that implement it. COMMA
 * and OR are for a list in words, and are left empty for one in code. */
#ifndef WF_CONFIG_CATALOG_H
#define WF_CONFIG_CATALOG_H

/* clang-format off */

/* Each is a `const wf_optimizer wf_NAME`, in a file of its own in optim/. */
#define WF_OPTIMIZERS(NAME, COMMA, OR)                                                             \
    NAME(adamw) COMMA NAME(sgd) COMMA NAME(muon) COMMA NAME(shampoo) OR NAME(soap)

/* Name, vocabulary, width, MLP width, layers, heads, KV heads, row length; experts, and how many a
 * token takes. Those with experts do as much arithmetic for a token as the others of their size.
 * A run's settings keep only the name, so a row never changes. */
#define WF_PRESETS(PRESET, COMMA, OR)                                                              \
    PRESET("micro", 1024, 128, 384, 2, 4, 2, 128) COMMA                                            \
    PRESET("tiny", 4096, 256, 768, 4, 4, 2, 256) COMMA                                             \
    PRESET("small", 16384, 512, 1408, 8, 8, 4, 512) COMMA                                          \
    PRESET("smol", 49152, 576, 1536, 30, 9, 3, 1024) COMMA                                         \
    PRESET("micro-moe", 1024, 128, 192, 2, 4, 2, 128, 8, 2) OR                                     \
    PRESET("tiny-moe", 4096, 256, 192, 4, 4, 2, 256, 16, 4)

/* clang-format on */

#define WF_OPTIMIZER_WORD(name) #name
#define WF_OPTIMIZERS_IN_WORDS WF_OPTIMIZERS(WF_OPTIMIZER_WORD, ", ", " or ")

#define WF_PRESET_WORD(name, ...) name
#define WF_PRESETS_IN_WORDS WF_PRESETS(WF_PRESET_WORD, ", ", " or ")

#endif
