// The prefill and decode methods, and the KV cache that they share.
#pragma once

#include "manifest.h"

namespace qnn_runner {

// A row for each token, by the decoder input that takes them.
using Rows = std::map<std::string, std::vector<float>>;

class Decoder {
 public:
  Decoder(const Manifest& manifest, Program& program);

  // Runs `count` of the rows, from `first`, after `used` tokens of the cache. Adds them to the
  // cache, and returns their hidden states.
  std::vector<float> step(const std::string& method, const Rows& rows, size_t first, size_t count,
                          size_t used);

 private:
  const Manifest& manifest_;
  Program& program_;
  // Each method's inputs. Their caches differ in length, so each has its own, and new keys and
  // values go to both: no step copies the cache.
  std::map<std::string, std::vector<Tensor>> inputs_;
};

}  // namespace qnn_runner
