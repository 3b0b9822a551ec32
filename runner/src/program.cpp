#include "qnn_runner/program.h"

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor_ptr.h>

#include <algorithm>
#include <cstdio>

#include "platform.h"

namespace qnn_runner {
namespace {

namespace et = executorch;
using et::aten::ScalarType;

const std::pair<std::string, ScalarType> kTypes[] = {
    {"bool", ScalarType::Bool},     {"uint8", ScalarType::Byte},   {"int8", ScalarType::Char},
    {"uint16", ScalarType::UInt16}, {"int16", ScalarType::Short},  {"int32", ScalarType::Int},
    {"int64", ScalarType::Long},    {"float16", ScalarType::Half}, {"float32", ScalarType::Float},
    {"float64", ScalarType::Double}};
constexpr size_t kMostItems = INT32_MAX;

ScalarType scalar_type(const std::string& name) {
  for (const auto& each : kTypes) {
    if (each.first == name) return each.second;
  }
  throw Error("Unknown dtype '" + name + "'.");
}

// For both a tensor and a method's description of one.
template <class Described>
Spec spec_of(const Described& tensor) {
  for (const auto& [name, type] : kTypes) {
    if (type == tensor.scalar_type()) return {name, {tensor.sizes().begin(), tensor.sizes().end()}};
  }
  throw Error("The program uses a dtype that the runner does not know.");
}

void check(et::runtime::Error error, const std::string& failure) {
  if (error == et::runtime::Error::Ok) return;
  char code[16];
  std::snprintf(code, sizeof code, "0x%x", static_cast<unsigned>(error));
  throw Error(failure + " (ExecuTorch error " + code + ").");
}

template <class T>
T unwrap(et::runtime::Result<T> result, const std::string& failure) {
  check(result.error(), failure);
  return std::move(result.get());
}

}  // namespace

size_t Spec::item_bytes() const { return et::runtime::elementSize(scalar_type(dtype)); }

size_t Spec::count() const {
  size_t total = 1;
  for (const int64_t size : shape) {
    if (size < 0 || (size && total > kMostItems / size)) throw Error(text() + " is too large.");
    total *= size;
  }
  return total;
}

std::string Spec::text() const {
  std::string sizes;
  for (const int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return dtype + " [" + sizes + "]";
}

struct Program::Module : et::extension::Module {
  using et::extension::Module::Module;

  et::runtime::MethodMeta meta(const std::string& method) {
    return unwrap(method_meta(method), "The program has no method " + method);
  }
};

Program::Program(const std::string& path, const std::string& qnn_version)
    : module_(std::make_unique<Module>(path, Module::LoadMode::Mmap)) {
  check(module_->load(et::runtime::Program::Verification::InternalConsistency),
        path + " is missing, or is not a whole .pte");
  check_emulator_can_load(path);
  check_qnn_runtime(qnn_version);
}

Program::~Program() = default;

std::vector<Spec> Program::inputs(const std::string& method) {
  const auto meta = module_->meta(method);
  std::vector<Spec> specs;
  for (size_t i = 0; i < meta.num_inputs(); ++i) {
    specs.push_back(spec_of(unwrap(meta.input_tensor_meta(i), method + " takes a non-tensor")));
  }
  return specs;
}

std::vector<Spec> Program::outputs(const std::string& method) {
  const auto meta = module_->meta(method);
  std::vector<Spec> specs;
  for (size_t i = 0; i < meta.num_outputs(); ++i) {
    specs.push_back(spec_of(unwrap(meta.output_tensor_meta(i), method + " gives a non-tensor")));
  }
  return specs;
}

void Program::load(const std::string& method) {
  module_->meta(method);  // refuses a missing one by name
  check(module_->load_method(method),
        "Cannot load " + method + ": check the SoC, the QNN libraries and the free memory");
}

std::vector<Tensor> Program::call(const std::string& method,
                                  const std::vector<const Tensor*>& given) {
  const std::vector<Spec> wanted = inputs(method);
  if (given.size() != wanted.size()) {
    throw Error(method + " takes " + std::to_string(wanted.size()) + " inputs, not " +
                std::to_string(given.size()) + ".");
  }
  std::vector<et::extension::TensorPtr> views;
  std::vector<et::runtime::EValue> values;
  for (size_t i = 0; i < given.size(); ++i) {
    const auto& [spec, data] = *given[i];
    const auto refuse = [&](const std::string& fault) {
      throw Error("Input " + std::to_string(i) + " of " + method + " " + fault + ".");
    };
    if (!(spec == wanted[i])) refuse("must be " + wanted[i].text() + ", not " + spec.text());
    if (data.size() != spec.bytes()) refuse("has the wrong number of bytes for its shape");
    if (spec.dtype == "bool" && std::any_of(data.begin(), data.end(), [](int x) { return x > 1; })) {
      refuse("must hold only 0 and 1");
    }
    views.push_back(et::extension::make_tensor_ptr({spec.shape.begin(), spec.shape.end()},
                                                   const_cast<uint8_t*>(data.data()),
                                                   scalar_type(spec.dtype)));
    values.emplace_back(*views.back());
  }
  load(method);
  std::vector<Tensor> results;
  for (const auto& value : unwrap(module_->execute(method, values), method + " failed")) {
    if (!value.isTensor()) throw Error(method + " gives a non-tensor.");
    const auto& tensor = value.toTensor();
    const auto* first = static_cast<const uint8_t*>(tensor.const_data_ptr());
    results.push_back({spec_of(tensor), {first, first + tensor.nbytes()}});
  }
  return results;
}

std::vector<Tensor> Program::call(const std::string& method, const std::vector<Tensor>& given) {
  std::vector<const Tensor*> pointers;
  for (const Tensor& tensor : given) pointers.push_back(&tensor);
  return call(method, pointers);
}

}  // namespace qnn_runner
