#include "sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace qnn_runner {

void check_sampling(const Sampling& sampling) {
  const auto [temperature, top_k, draw] = sampling;
  if (!(temperature >= 0 && std::isfinite(temperature) && top_k >= 1 && draw >= 0 && draw < 1)) {
    throw Error("The temperature must be zero or more, top_k one or more, and the draw in [0, 1).");
  }
}

int64_t choose(const float* logits, size_t count, const Sampling& sampling) {
  if (!std::all_of(logits, logits + count, [](float x) { return std::isfinite(x); })) {
    throw Error("The model gave logits that are not finite. Export with a wider recipe.");
  }
  if (!sampling.temperature) return std::max_element(logits, logits + count) - logits;
  std::vector<int32_t> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<double> shares(std::min(sampling.top_k, count));
  std::partial_sort(ids.begin(), ids.begin() + shares.size(), ids.end(), [&](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  double total = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    shares[i] = total += std::exp((double{logits[ids[i]]} - logits[ids[0]]) / sampling.temperature);
  }
  return ids[std::upper_bound(shares.begin(), shares.end() - 1, sampling.draw * total) - shares.begin()];
}

}  // namespace qnn_runner
