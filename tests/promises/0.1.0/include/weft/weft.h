/* All of Weft's C API. common.h states the conventions. */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <weft/batch.h>
#include <weft/build.h>
#include <weft/check.h>
#include <weft/common.h>
#include <weft/engine.h>
#include <weft/loader.h>
#include <weft/loss.h>
#include <weft/metrics.h>
#include <weft/model.h>
#include <weft/profile.h>
#include <weft/report.h>
#include <weft/run.h>
#include <weft/server.h>
#include <weft/settings.h>
#include <weft/slurm.h>
#include <weft/sync.h>
#include <weft/tensor.h>
#include <weft/tokenizer.h>
#include <weft/world.h>

#endif
