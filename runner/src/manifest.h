// The parts of manifest.json that generation needs. docs/bundle.md describes them.
#pragma once

#include <map>

#include "json.h"
#include "qnn_runner/program.h"

namespace qnn_runner {

inline const std::string kProgramFile = "model.pte";

inline bool is_vision(const std::string& method) { return method.rfind("vision_", 0) == 0; }

struct Ports {
  std::vector<std::string> names;
  std::vector<Spec> specs;

  bool has(const std::string& name) const;
  size_t index(const std::string& name) const;
  const Spec& operator[](const std::string& name) const { return specs[index(name)]; }
};

struct Method {
  size_t tokens;
  Ports inputs, outputs;
};

struct CacheLink {
  std::string input, output;
  size_t axis, fill;
};

struct Manifest {
  std::string qnn_version;
  size_t context, vocabulary;
  std::vector<int64_t> stop_tokens;
  std::map<std::string, Method> methods;  // but for those that only the host runs
  std::vector<CacheLink> caches;

  const Method& method(const std::string& name) const;
};

// Refuses a bundle that is truncated, altered or of a newer format.
Manifest open_bundle(const std::string& folder);

// Refuses a manifest that does not describe this program, or whose methods do not fit together.
// The loop indexes memory by these shapes.
void check_manifest(const Manifest& manifest, Program& program);

// From {"dtype": ..., "shape": [...]}.
Spec read_spec(const Json& json);

}  // namespace qnn_runner
