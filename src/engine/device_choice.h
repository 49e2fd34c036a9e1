/* From run.device and model.precision to what computes. */
#ifndef WF_ENGINE_DEVICE_CHOICE_H
#define WF_ENGINE_DEVICE_CHOICE_H

#include "backend/device.h"
#include "config/settings.h"

#include <weft/world.h>

/* Opens this rank's device and resolves model.precision. A GPU has passed its self-check. */
weft_status wf_device_choose(wf_device **out, weft_settings *settings, const weft_world *world);

#endif
