/* An engine's profile. base/profile.h records it, and the public calls read it out. */
#ifndef WF_ENGINE_PROFILE_H
#define WF_ENGINE_PROFILE_H

#include "engine/engine.h"

/* Does nothing without run.profile. The engine's ranks must have been joined. */
weft_status wf_engine_open_profile(weft_engine *engine);

/* Enters the engine, and refuses one that keeps no profile. */
weft_status wf_engine_enter_profile(weft_engine *engine);

#endif
