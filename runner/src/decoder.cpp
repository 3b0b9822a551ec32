#include "decoder.h"

#include <algorithm>
#include <cstring>

namespace qnn_runner {
namespace {

void fill(Tensor& tensor, uint64_t value) {
  const size_t item = tensor.spec.item_bytes();
  for (size_t at = 0; at < tensor.data.size(); at += item) {
    std::memcpy(&tensor.data[at], &value, item);  // little-endian
  }
}

// Writes the first `count` of `fresh` at `used` along the axis, as far as `held` has room.
void append(Tensor& held, const Tensor& fresh, size_t axis, size_t used, size_t count) {
  const auto& shape = held.spec.shape;
  const size_t length = shape[axis], fresh_length = fresh.spec.shape[axis];
  if (used >= length) return;
  size_t outer = 1, inner = held.spec.item_bytes();
  for (size_t i = 0; i < axis; ++i) outer *= shape[i];
  for (size_t i = axis + 1; i < shape.size(); ++i) inner *= shape[i];
  for (size_t i = 0; i < outer; ++i) {
    std::memcpy(&held.data[(i * length + used) * inner], &fresh.data[i * fresh_length * inner],
                std::min(count, length - used) * inner);
  }
}

// Each token sees the cache's used part, and its own chunk up to itself.
void write_mask(Tensor& mask, size_t tokens, size_t context, size_t used) {
  std::fill(mask.data.begin(), mask.data.end(), 0);
  for (size_t row = 0; row < tokens; ++row) {
    std::fill_n(&mask.data[row * context], used, 1);
    std::fill_n(&mask.data[row * context + context - tokens], row + 1, 1);
  }
}

}  // namespace

Decoder::Decoder(const Manifest& manifest, Program& program)
    : manifest_(manifest), program_(program) {
  for (const char* name : {"prefill", "decode"}) {
    const Ports& ports = manifest.method(name).inputs;
    auto& inputs = inputs_[name];
    for (const Spec& spec : ports.specs) inputs.push_back(Tensor::zeros(spec));
    for (const CacheLink& cache : manifest.caches) fill(inputs[ports.index(cache.input)], cache.fill);
  }
}

std::vector<float> Decoder::step(const std::string& name, const Rows& rows, size_t first,
                                 size_t count, size_t used) {
  const Method& method = manifest_.method(name);
  std::vector<Tensor>& inputs = inputs_.at(name);
  write_mask(inputs[method.inputs.index("mask")], method.tokens, manifest_.context, used);
  for (const auto& [port, values] : rows) {
    if (!method.inputs.has(port)) continue;
    Tensor& input = inputs[method.inputs.index(port)];
    const size_t width = input.spec.shape.back();
    // The last row is repeated, so that padding stays within the calibrated ranges.
    for (size_t row = 0; row < method.tokens; ++row) {
      const float* source = &values[(first + std::min(row, count - 1)) * width];
      std::copy_n(source, width, input.as<float>() + row * width);
    }
  }
  const std::vector<Tensor> outputs = program_.call(name, inputs);
  for (auto& [each, held] : inputs_) {
    const Ports& ports = manifest_.method(each).inputs;
    for (const CacheLink& cache : manifest_.caches) {
      const Tensor& fresh = outputs[method.outputs.index(cache.output)];
      append(held[ports.index(cache.input)], fresh, cache.axis, used, count);
    }
  }
  const Tensor& hidden = outputs[method.outputs.index("hidden")];
  return {hidden.as<float>(), hidden.as<float>() + count * hidden.spec.shape.back()};
}

}  // namespace qnn_runner
