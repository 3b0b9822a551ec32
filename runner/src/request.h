#pragma once

#include "manifest.h"
#include "qnn_runner/runner.h"

namespace qnn_runner {

// Refuses a request that the bundle cannot run after the `cached` tokens.
void check_request(const Request& request, const Manifest& manifest,
                   const std::vector<int64_t>& cached);

}  // namespace qnn_runner
