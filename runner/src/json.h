// Just enough JSON for the manifest and the messages: neither the NDK nor the wheel has a parser.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace qnn_runner {

// Asking for a missing member or the wrong type throws an Error that names the member.
class Json {
 public:
  static Json parse(std::string_view text);
  static std::string quote(std::string_view text);

  const Json& operator[](std::string_view key) const;
  const std::vector<Json>& items() const;
  const std::vector<Json>& members() const;
  const std::string& key() const { return key_; }
  const std::string& string() const;
  double number() const;
  size_t natural() const;  // a whole number, from zero up
  bool truth() const;

 private:
  enum class Kind { null, truth, number, string, array, object };
  class Parser;
  void expect(Kind kind, const char* name) const;

  Kind kind_ = Kind::null;
  double number_ = 0;
  std::string key_, string_;
  std::vector<Json> children_;
};

}  // namespace qnn_runner
