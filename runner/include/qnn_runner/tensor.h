// What crosses the library's interface: tensors, and the one kind of error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace qnn_runner {

// One line that names the cause and, where there is one, the mend.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Spec {
  std::string dtype;  // PyTorch's name, such as "float32"
  std::vector<int64_t> shape;

  size_t item_bytes() const;
  size_t count() const;
  size_t bytes() const { return count() * item_bytes(); }
  std::string text() const;
  bool operator==(const Spec& other) const { return dtype == other.dtype && shape == other.shape; }
};

// Row-major, in the machine's byte order.
struct Tensor {
  Spec spec;
  std::vector<uint8_t> data;

  static Tensor zeros(const Spec& spec) { return {spec, std::vector<uint8_t>(spec.bytes())}; }
  template <class T>
  T* as() { return reinterpret_cast<T*>(data.data()); }
  template <class T>
  const T* as() const { return reinterpret_cast<const T*>(data.data()); }
};

}  // namespace qnn_runner
