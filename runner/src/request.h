#pragma once

#include "manifest.h"
#include "qnn_runner/runner.h"

namespace qnn_runner {

// The tokens in the KV cache, laid out as a request has them.
struct Cached {
  std::vector<int64_t> ids;
  std::vector<float> positions;
};

// Refuses a request that the bundle cannot run after the `cached` tokens.
void check_request(const Request& request, const Manifest& manifest, const Cached& cached);

}  // namespace qnn_runner
