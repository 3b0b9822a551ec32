// Generate from a bundle. docs/bundle.md has an example. Every failure throws `Error`.
#pragma once

#include <memory>
#include <optional>

#include "qnn_runner/program.h"

namespace qnn_runner {

struct Picture {
  std::string method;          // the vision method of its bucket
  std::vector<Tensor> inputs;  // in the manifest's order
  size_t first_token = 0;
  size_t tokens = 0;
};

struct Request {
  std::vector<int64_t> ids;
  std::vector<float> positions;   // [tokens, position axes]
  std::vector<Picture> pictures;  // those within the kept tokens may be left out
  size_t kept = 0;                // how many of the first tokens are in the cache already
};

struct Sampling {
  double temperature = 0;  // zero is greedy
  size_t top_k = 40;
  double draw = 0;  // a fresh random number in [0, 1) for each token
};

// Seconds, since the latest request began.
struct Timings {
  double vision = 0;
  double prefill = 0;  // up to the first token
  double decode = 0;
};

// Holds the model and one conversation's KV cache. One thread may use it at a time.
class Runner {
 public:
  // The folder needs model.pte, manifest.json and SHA256SUMS, and is refused unless they agree.
  explicit Runner(const std::string& folder);
  ~Runner();

  // Returns the hidden states of the tokens that were not kept. A refused request changes nothing.
  Tensor prefill(const Request& request);
  // The answer's next token: none at a stop token, or when the context is full. To stop early,
  // call it no more.
  std::optional<int64_t> next(const Sampling& sampling = {});

  size_t used() const;  // tokens in the cache
  const Timings& timings() const;
  Program& program();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace qnn_runner
