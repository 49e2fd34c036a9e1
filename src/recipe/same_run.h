/* What makes two runs the same: their settings, and the contents of the files that those name. */
#ifndef WF_RECIPE_SAME_RUN_H
#define WF_RECIPE_SAME_RUN_H

#include "io/json.h"
#include "recipe/inputs.h"

/* Gives each number or choice that is still automatic the value that `resolved` has. */
weft_status wf_settings_inherit(weft_settings *settings, const weft_settings *resolved);

/* The settings to store with a run: as resolved, but for those that suit a machine, which stay as
 * `given` so that the next one works them out afresh. It borrows `resolved`'s texts. */
weft_settings wf_settings_portable(const weft_settings *resolved, const weft_settings *given);

/* A run's config.yaml names the mesh that it last had. If that does not fit `ranks`, this makes the
 * sizes that came from there automatic again. */
void wf_settings_forget_mesh(weft_settings *settings, const weft_settings *stored, int ranks);

/* Pins what comes from the hub. If there is a `stored` run, takes from it what `settings` leaves
 * open, and refuses what would make another run. */
weft_status wf_settings_adopt(weft_settings *settings, const weft_settings *stored, int ranks);

/* The anchored settings of train, as an object of texts, and back. */
weft_status wf_settings_to_json(json_t **out, const weft_settings *settings);
weft_status wf_settings_from_json(weft_settings **out, const json_t *object);

/* An object of checksums, each under the key that names its file. `eval` may be NULL. */
weft_status wf_fingerprints_take(json_t **out, const weft_settings *settings,
                                 const wf_inputs *inputs, const weft_loader *train,
                                 const weft_loader *eval);
weft_status wf_fingerprints_check_same(const json_t *now, const json_t *stored, const char *folder);

#endif
