#include "manifest.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "sha256.h"

namespace qnn_runner {
namespace {

constexpr size_t kFormat = 1;
const std::string kManifestFile = "manifest.json", kChecksumsFile = "SHA256SUMS";
const std::string kMend = " Copy or export the bundle again.";

std::string read_text(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error(path + " is missing or unreadable." + kMend);
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

void check_intact(const std::string& folder, const std::string& name) {
  const std::string checksums = "\n" + read_text(folder + "/" + kChecksumsFile);
  std::ifstream file(folder + "/" + name, std::ios::binary);
  if (!file || checksums.find("\n" + sha256(file) + "  " + name + "\n") == std::string::npos) {
    throw Error(folder + "/" + name + " is missing, truncated or altered." + kMend);
  }
}

// A newer format may keep its checksums another way, so this comes before them.
void check_format(const std::string& folder, const std::string& text) {
  size_t format = kFormat;
  try {
    format = Json::parse(text)["format"].natural();
  } catch (const Error&) {
    return;  // the checksum has the better explanation
  }
  if (format > kFormat) {
    throw Error(folder + " has bundle format " + std::to_string(format) +
                ", newer than this runner's " + std::to_string(kFormat) +
                ". Build the runner from a newer qnn-export.");
  }
}

Ports read_ports(const Json& json) {
  Ports ports;
  for (const Json& port : json.items()) {
    ports.names.push_back(port["name"].string());
    ports.specs.push_back(read_spec(port));
  }
  return ports;
}

Manifest read_manifest(const Json& json) {
  Manifest manifest{};
  manifest.qnn_version = json["qnn_version"].string();
  manifest.context = json["context"].natural();
  manifest.vocabulary = json["vocabulary"].natural();
  for (const Json& id : json["stop_tokens"].items()) manifest.stop_tokens.push_back(id.natural());
  for (const Json& method : json["methods"].members()) {
    if (method.key() == "score") continue;
    manifest.methods[method.key()] = {method["tokens"].natural(), read_ports(method["inputs"]),
                                      read_ports(method["outputs"])};
  }
  for (const Json& cache : json["caches"].items()) {
    manifest.caches.push_back({cache["input"].string(), cache["output"].string(),
                               cache["axis"].natural(), cache["fill"].natural()});
  }
  return manifest;
}

void require(bool holds, const std::string& what) {
  if (!holds) throw Error(kManifestFile + " does not fit the program, at " + what + "." + kMend);
}

size_t width(const Spec& spec) { return spec.shape.empty() ? 0 : spec.shape.back(); }

bool is_rows(const Spec& spec, size_t rows, size_t columns) {
  return spec.dtype == "float32" && columns && width(spec) == columns &&
         spec.count() == rows * columns;
}

// Whether `spec` is `like`, but for its length along one axis.
bool is_cache(const Spec& spec, Spec like, size_t axis, size_t length) {
  if (axis >= like.shape.size()) return false;
  like.shape[axis] = length;
  return spec == like;
}

void check_decoder(const Manifest& manifest, const std::string& name) {
  const Method &method = manifest.method(name), &head = manifest.method("head");
  const size_t tokens = method.tokens;
  require(tokens && tokens <= manifest.context, "context");
  const Spec& mask = method.inputs["mask"];
  require(mask.dtype == "bool" && mask.count() == tokens * manifest.context, "mask");
  require(is_rows(method.outputs["hidden"], tokens, width(head.inputs["hidden"])), "hidden");
  for (const CacheLink& cache : manifest.caches) {
    const Spec& like = manifest.method("decode").inputs[cache.input];
    require(is_cache(method.inputs[cache.input], like, cache.axis, manifest.context - tokens) &&
                is_cache(method.outputs[cache.output], like, cache.axis, tokens),
            cache.input);
  }
  for (const std::string& input : method.inputs.names) {
    const auto feeds = [&](const CacheLink& cache) { return cache.input == input; };
    if (input == "mask" || std::any_of(manifest.caches.begin(), manifest.caches.end(), feeds)) {
      continue;
    }
    // Any other input is a row for each token: from embed, or from pictures and as wide as x.
    const Ports& embedded = manifest.method("embed").outputs;
    const size_t columns = width(embedded[embedded.has(input) ? input : "x"]);
    require(is_rows(method.inputs[input], tokens, columns), input);
  }
}

}  // namespace

bool Ports::has(const std::string& name) const {
  return std::find(names.begin(), names.end(), name) != names.end();
}

size_t Ports::index(const std::string& name) const {
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), name);
  return found - names.begin();
}

const Method& Manifest::method(const std::string& name) const {
  if (!methods.count(name)) throw Error("The bundle has no method " + name + ".");
  return methods.at(name);
}

Spec read_spec(const Json& json) {
  Spec spec{json["dtype"].string(), {}};
  for (const Json& size : json["shape"].items()) spec.shape.push_back(size.natural());
  return spec;
}

Manifest open_bundle(const std::string& folder) {
  const std::string path = folder + "/" + kManifestFile, text = read_text(path);
  check_format(folder, text);
  check_intact(folder, kManifestFile);
  check_intact(folder, kProgramFile);
  try {
    return read_manifest(Json::parse(text));
  } catch (const Error& error) {
    throw Error(path + " is malformed. " + error.what() + kMend);
  }
}

void check_manifest(const Manifest& manifest, Program& program) {
  const Method &embed = manifest.method("embed"), &head = manifest.method("head");
  for (const auto& [name, method] : manifest.methods) {
    require(program.inputs(name) == method.inputs.specs, name);
    require(program.outputs(name) == method.outputs.specs, name);
    if (!is_vision(name)) continue;
    const size_t columns = width(embed.outputs["x"]);
    for (const std::string& port : method.outputs.names) {
      const Spec& spec = method.outputs[port];
      require(columns && is_rows(spec, spec.count() / columns, columns) &&
                  width(manifest.method("decode").inputs[port]) == columns,
              name);
    }
  }
  const auto is_row = [](const Spec& spec) { return is_rows(spec, 1, width(spec)); };
  require(embed.inputs.names == std::vector<std::string>{"token", "position"} &&
              embed.inputs["token"] == Spec{"int64", {1}} && is_row(embed.inputs["position"]) &&
              std::all_of(embed.outputs.specs.begin(), embed.outputs.specs.end(), is_row),
          "embed");
  require(is_row(head.inputs["hidden"]) && is_row(head.outputs["logits"]), "head");
  require(manifest.vocabulary && manifest.vocabulary <= width(head.outputs["logits"]), "vocabulary");
  require(manifest.method("decode").tokens == 1, "decode");
  check_decoder(manifest, "prefill");
  check_decoder(manifest, "decode");
}

}  // namespace qnn_runner
