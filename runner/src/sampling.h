// Chooses as qnn_export/runtime/sampling.py does.
#pragma once

#include "qnn_runner/runner.h"

namespace qnn_runner {

void check_sampling(const Sampling& sampling);

// Among equal logits, the lower id comes first.
int64_t choose(const float* logits, size_t count, const Sampling& sampling);

}  // namespace qnn_runner
