/* docs/settings.md is made here from the table. Run with WEFT_UPDATE_DOCS=1 to rewrite it. */
#include "support/test.h"

#include "base/memory.h"
#include "io/file.h"

#include <weft/settings.h>

#include <stdlib.h>
#include <string.h>

static const char introduction[] =
    "# Settings\n\n"
    "<!-- Made from src/config/table.c by: WEFT_UPDATE_DOCS=1 build/tests/config_reference -->\n\n"
    "Every command takes `[CONFIG.yaml] [key=value ...]`, and later values win. A dotted key is a\n"
    "path into the YAML, which may itself use dotted keys:\n\n"
    "```yaml\n"
    "data:\n"
    "  path: corpus.txt\n"
    "  seq_len: 512\n"
    "optimizer.lr: 1.0e-3\n"
    "```\n\n"
    "- `null` restores a default. So does `auto`, for a number or choice that Weft works out.\n"
    "- An unknown key, a value out of range and a key that a file sets twice are errors.\n"
    "- A file may give `version: 1` for [its format](compatibility.md), as `config.yaml` does.\n"
    "- Relative paths start at the working folder, also when a file gives them. `~/` is the\n"
    "  home folder.\n"
    "- `model.path`, `model.config` and `model.preset` exclude one another, as do `train.steps` "
    "and\n"
    "  `train.epochs`, and `eval.path` and `eval.fraction`. One on the command line takes the "
    "place\n"
    "  of another in the file.\n"
    "- The last column says what may change when a run [resumes](training.md#resuming).\n";

static void write_commands(wf_buffer *page, unsigned commands) {
    static const char *const names[] = {"train",  "eval",  "generate", "data",   "tokenize", "plan",
                                        "export", "serve", "check",    "submit", "report"};
    assert_in_range(commands, 1, (1U << WF_COUNT(names)) - 1);
    for (size_t i = 0; i < WF_COUNT(names); i++)
        if (commands >> i & 1)
            assert_ok(wf_buffer_format(page, "%s%s", names[i], commands >> i > 1 ? ", " : ""));
}

static void write_page(wf_buffer *page) {
    static const char *const rules[] = {[WEFT_RESUME_FIXED] = "fixed",
                                        [WEFT_RESUME_FREE] = "may change",
                                        [WEFT_RESUME_UPWARD] = "may grow"};
    assert_ok(wf_buffer_format(page, "%s", introduction));
    const char *previous = "";
    for (size_t i = 0; i < weft_setting_count(); i++) {
        weft_setting_info info = WEFT_INIT(weft_setting_info);
        assert_ok(weft_setting_at(&info, i));
        size_t section = strcspn(info.key, ".");
        if (strncmp(info.key, previous, section + 1) != 0)
            assert_ok(
                wf_buffer_format(page,
                                 "\n## %.*s\n\n"
                                 "| key | meaning | takes | default | used by | on a resume |\n"
                                 "| --- | --- | --- | --- | --- | --- |\n",
                                 (int)section, info.key));
        assert_ok(wf_buffer_format(page, "| `%s` | %s | %s | %s | ", info.key, info.help,
                                   info.values, info.default_value));
        write_commands(page, info.commands);
        assert_ok(wf_buffer_format(page, " | %s |\n",
                                   info.commands & WEFT_COMMAND_TRAIN ? rules[info.resume] : ""));
        previous = info.key;
    }
}

static void the_reference_page_is_current(void **state) {
    (void)state;
    wf_buffer page = {0}, stored = {0};
    const char *path = SETTINGS_PAGE;
    write_page(&page);
    if (getenv("WEFT_UPDATE_DOCS"))
        assert_ok(wf_file_store(path, page.data, page.length));
    assert_ok(wf_file_load(&stored, path, SIZE_MAX));
    if (strcmp(stored.data, page.data) != 0)
        fail_msg("%s is out of date; run this test with WEFT_UPDATE_DOCS=1", path);
    wf_buffer_release(&page);
    wf_buffer_release(&stored);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_reference_page_is_current)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
