#include "request.h"

#include <algorithm>
#include <cmath>

namespace qnn_runner {
namespace {

using std::to_string;

bool finite(const float* values, size_t count) {
  return std::all_of(values, values + count, [](float x) { return std::isfinite(x); });
}

void check_picture(const Picture& picture, const Manifest& manifest, size_t free, size_t tokens) {
  const std::string& name = picture.method;
  if (!is_vision(name)) throw Error(name + " is not a vision method.");
  const Method& method = manifest.method(name);
  if (picture.first_token < free || picture.first_token > tokens ||
      picture.tokens > tokens - picture.first_token) {
    throw Error("Pictures must lie within the prompt, in order, and not overlap.");
  }
  for (const Spec& output : method.outputs.specs) {
    const size_t most = output.count() / output.shape.back();
    if (!picture.tokens || picture.tokens > most) {
      throw Error("A picture in " + name + " has 1 to " + to_string(most) + " tokens, not " +
                  to_string(picture.tokens) + ".");
    }
  }
  for (const Tensor& input : picture.inputs) {
    if (input.spec.dtype == "float32" && !finite(input.as<float>(), input.data.size() / 4)) {
      throw Error("A picture's inputs must be finite.");
    }
  }
}

}  // namespace

void check_request(const Request& request, const Manifest& manifest, const Cached& cached) {
  const auto& [ids, positions, pictures, kept] = request;
  if (ids.empty() || ids.size() > manifest.context) {
    throw Error("The prompt has " + to_string(ids.size()) + " tokens. The context holds 1 to " +
                to_string(manifest.context) + ".");
  }
  const int64_t known = manifest.method("head").outputs["logits"].count();
  for (const int64_t id : ids) {
    if (id < 0 || id >= known) {
      throw Error("Token " + to_string(id) + " is outside the vocabulary of " + to_string(known) + ".");
    }
  }
  const size_t axes = manifest.method("embed").inputs["position"].count();
  if (positions.size() != ids.size() * axes || !finite(positions.data(), positions.size())) {
    throw Error("'positions' must have " + to_string(axes) + " finite numbers for each token.");
  }
  if (kept >= ids.size()) throw Error("'kept' must leave at least one token to run.");
  if (kept > cached.ids.size() || !std::equal(ids.begin(), ids.begin() + kept, cached.ids.begin()) ||
      !std::equal(positions.begin(), positions.begin() + kept * axes, cached.positions.begin())) {
    throw Error("The cache does not hold the first " + to_string(kept) +
                " tokens at these positions. Lower 'kept'.");
  }
  size_t free = 0;
  for (const Picture& picture : pictures) {
    check_picture(picture, manifest, free, ids.size());
    free = picture.first_token + picture.tokens;
  }
}

}  // namespace qnn_runner
