// The generation loop. It must give the same tokens as qnn_export/runtime/loop.py.
#include "qnn_runner/runner.h"

#include <algorithm>
#include <cstring>

#include "decoder.h"
#include "platform.h"
#include "request.h"
#include "sampling.h"

namespace qnn_runner {
namespace {

Tensor tensor_of(const Spec& spec, const void* data) {
  Tensor tensor = Tensor::zeros(spec);
  std::memcpy(tensor.data.data(), data, tensor.data.size());
  return tensor;
}

}  // namespace

class Runner::Loop {
 public:
  explicit Loop(const std::string& folder)
      : manifest(open_bundle(folder)), program(folder + "/" + kProgramFile, manifest.qnn_version) {
    check_manifest(manifest, program);
    for (const char* name : {"embed", "prefill", "decode", "head"}) program.load(name);
    decoder_.emplace(manifest, program);
    axes_ = manifest.method("embed").inputs["position"].count();
    width_ = manifest.method("head").inputs["hidden"].count();
  }

  Tensor prefill(const Request& request) {
    check_request(request, manifest, cached);
    const size_t kept = request.kept, count = request.ids.size() - kept;
    std::vector<const Picture*> pictures;
    for (const Picture& picture : request.pictures) {
      if (picture.first_token + picture.tokens <= kept) continue;
      program.load(picture.method);
      pictures.push_back(&picture);
    }
    const double started = now();
    Rows rows = embed(&request.ids[kept], &request.positions[kept * axes_], count);
    const double embedded = now();
    for (const Picture* picture : pictures) see(*picture, kept, rows);
    timings = {now() - embedded, 0, 0};

    answering_ = false;
    cached.ids.resize(kept);
    cached.positions.resize(kept * axes_);
    std::vector<float> hidden;
    const size_t chunk = manifest.method("prefill").tokens;
    while (const size_t left = request.ids.size() - cached.ids.size()) {
      // Prefill sees a shorter cache than decode, so the context's end goes token by token.
      const size_t used = cached.ids.size();
      const bool whole = left > 1 && used <= manifest.context - chunk;
      const size_t taken = whole ? std::min(left, chunk) : 1;
      const auto states = decoder_->step(whole ? "prefill" : "decode", rows, used - kept, taken, used);
      hidden.insert(hidden.end(), states.begin(), states.end());
      remember(&request.ids[used], &request.positions[used * axes_], taken);
    }
    hidden_.assign(hidden.end() - width_, hidden.end());
    position_ = *std::max_element(request.positions.begin(), request.positions.end()) + 1;
    latest_.reset();
    answering_ = true;
    timings.prefill = now() - started - timings.vision;
    return tensor_of({"float32", {int64_t(count), int64_t(width_)}}, hidden.data());
  }

  std::optional<int64_t> next(const Sampling& sampling) {
    check_sampling(sampling);
    if (!answering_) throw Error("No answer is under way. Prefill a prompt first.");
    answering_ = false;  // until a token comes of this
    const double started = now();
    if (latest_) {
      if (cached.ids.size() == manifest.context) return {};
      const std::vector<float> position(axes_, position_++);
      const Rows rows = embed(&*latest_, position.data(), 1);
      hidden_ = decoder_->step("decode", rows, 0, 1, cached.ids.size());
      remember(&*latest_, position.data(), 1);
    }
    const Method& head = manifest.method("head");
    const Tensor hidden = tensor_of(head.inputs["hidden"], hidden_.data());
    const auto outputs = program.call("head", std::vector{&hidden});
    const float* logits = outputs[head.outputs.index("logits")].as<float>();
    const int64_t token = choose(logits, manifest.vocabulary, sampling);
    (latest_ ? timings.decode : timings.prefill) += now() - started;
    if (std::count(manifest.stop_tokens.begin(), manifest.stop_tokens.end(), token)) return {};
    answering_ = true;
    return latest_ = token;
  }

  const Manifest manifest;
  Program program;
  Cached cached;
  Timings timings;

 private:
  void remember(const int64_t* ids, const float* positions, size_t count) {
    cached.ids.insert(cached.ids.end(), ids, ids + count);
    cached.positions.insert(cached.positions.end(), positions, positions + count * axes_);
  }

  // Inputs that only pictures fill are zero.
  Rows embed(const int64_t* ids, const float* positions, size_t count) {
    const Method& method = manifest.method("embed");
    Rows rows;
    for (size_t i = 0; i < count; ++i) {
      const Tensor token = tensor_of(method.inputs["token"], ids + i);
      const Tensor position = tensor_of(method.inputs["position"], positions + i * axes_);
      const auto outputs = program.call("embed", std::vector{&token, &position});
      for (size_t port = 0; port < outputs.size(); ++port) {
        auto& into = rows[method.outputs.names[port]];
        const float* row = outputs[port].as<float>();
        into.insert(into.end(), row, row + outputs[port].spec.count());
      }
    }
    for (const auto& [name, vision] : manifest.methods) {
      if (!is_vision(name)) continue;
      for (const auto& port : vision.outputs.names) rows.try_emplace(port, rows.at("x").size());
    }
    return rows;
  }

  // The rows begin at token `kept`, which may be part-way through the picture.
  void see(const Picture& picture, size_t kept, Rows& rows) {
    const auto outputs = program.call(picture.method, picture.inputs);
    const size_t first = std::max(picture.first_token, kept), skipped = first - picture.first_token;
    for (size_t port = 0; port < outputs.size(); ++port) {
      auto& into = rows.at(manifest.method(picture.method).outputs.names[port]);
      const size_t width = outputs[port].spec.shape.back();
      std::copy_n(outputs[port].as<float>() + skipped * width, (picture.tokens - skipped) * width,
                  &into[(first - kept) * width]);
    }
  }

  std::optional<Decoder> decoder_;  // made once the manifest is checked
  size_t axes_ = 0, width_ = 0;
  bool answering_ = false;
  std::vector<float> hidden_;      // of the last token in the cache
  std::optional<int64_t> latest_;  // given out, but not yet in the cache
  float position_ = 0;             // of that token
};

Runner::Runner(const std::string& folder) : loop_(std::make_unique<Loop>(folder)) {}
Runner::~Runner() = default;
Tensor Runner::prefill(const Request& request) { return loop_->prefill(request); }
std::optional<int64_t> Runner::next(const Sampling& sampling) { return loop_->next(sampling); }
size_t Runner::used() const { return loop_->cached.ids.size(); }
const Timings& Runner::timings() const { return loop_->timings; }
Program& Runner::program() { return loop_->program; }

}  // namespace qnn_runner
