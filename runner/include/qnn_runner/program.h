// Any .pte, with its inputs checked before native code sees them.
#pragma once

#include <memory>

#include "qnn_runner/tensor.h"

namespace qnn_runner {

class Program {
 public:
  // `qnn_version` is the release that compiled it, such as "v2.53.0". Empty skips that check.
  Program(const std::string& path, const std::string& qnn_version);
  ~Program();

  std::vector<Spec> inputs(const std::string& method);
  std::vector<Spec> outputs(const std::string& method);
  // A method stays loaded. `call` loads it too; this keeps the loading out of a timing.
  void load(const std::string& method);
  // The inputs are read in place.
  std::vector<Tensor> call(const std::string& method, const std::vector<const Tensor*>& inputs);
  std::vector<Tensor> call(const std::string& method, const std::vector<Tensor>& inputs);

 private:
  struct Module;
  std::unique_ptr<Module> module_;
};

}  // namespace qnn_runner
