#include "json.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <set>

#include "qnn_runner/tensor.h"

namespace qnn_runner {

class Json::Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Json whole() {
    Json result = value("", 0);
    skip_space();
    if (at_ != text_.size()) fail();
    return result;
  }

 private:
  static constexpr int kDeepest = 32;  // the stack is finite

  Json value(const std::string& key, int depth) {
    Json result;
    result.key_ = key;
    if (depth > kDeepest) fail();
    if (take("{")) {
      result.kind_ = Kind::object;
      if (take("}")) return result;
      std::set<std::string> names;
      do {
        need("\"");
        const std::string name = rest_of_string();
        if (!names.insert(name).second) throw Error("'" + name + "' is given twice.");
        need(":");
        result.children_.push_back(value(name, depth + 1));
      } while (take(","));
      need("}");
    } else if (take("[")) {
      result.kind_ = Kind::array;
      if (take("]")) return result;
      do result.children_.push_back(value(key, depth + 1));
      while (take(","));
      need("]");
    } else if (take("\"")) {
      result.kind_ = Kind::string;
      result.string_ = rest_of_string();
    } else if (const bool yes = take("true"); yes || take("false")) {
      result.kind_ = Kind::truth;
      result.number_ = yes;
    } else if (!take("null")) {
      result.kind_ = Kind::number;
      result.number_ = number();
    }
    return result;
  }

  double number() {
    const std::string digits(text_.substr(at_, text_.find_first_not_of("+-.0123456789eE", at_) - at_));
    char* end = nullptr;
    const double result = std::strtod(digits.c_str(), &end);
    if (digits.empty() || *end || !std::isfinite(result)) fail();
    at_ += digits.size();
    return result;
  }

  // Escapes stay as they are written: no string that the runner reads has any.
  std::string rest_of_string() {
    const size_t first = at_;
    while (at_ < text_.size() && text_[at_] != '"') at_ += text_[at_] == '\\' ? 2 : 1;
    if (at_ >= text_.size()) fail();
    return std::string(text_.substr(first, at_++ - first));
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool take(std::string_view word) {
    skip_space();
    if (text_.substr(at_, word.size()) != word) return false;
    at_ += word.size();
    return true;
  }

  void need(std::string_view word) {
    if (!take(word)) fail();
  }

  [[noreturn]] void fail() const {
    throw Error("The JSON is not valid at byte " + std::to_string(at_) + ".");
  }

  std::string_view text_;
  size_t at_ = 0;
};

Json Json::parse(std::string_view text) { return Parser(text).whole(); }

std::string Json::quote(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char letter : text) {
    char escape[7];
    std::snprintf(escape, sizeof escape, "\\u%04x", letter);
    if (letter < ' ' || letter == '"' || letter == '\\') result += escape;
    else result += letter;
  }
  return result + '"';
}

void Json::expect(Kind kind, const char* name) const {
  if (kind_ == kind) return;
  throw Error((key_.empty() ? "The JSON" : "'" + key_ + "'") + " must be " + name + ".");
}

const Json& Json::operator[](std::string_view key) const {
  for (const Json& member : members()) {
    if (member.key_ == key) return member;
  }
  throw Error("'" + std::string(key) + "' is missing.");
}

const std::vector<Json>& Json::items() const {
  expect(Kind::array, "a list");
  return children_;
}

const std::vector<Json>& Json::members() const {
  expect(Kind::object, "an object");
  return children_;
}

const std::string& Json::string() const {
  expect(Kind::string, "a string");
  return string_;
}

double Json::number() const {
  expect(Kind::number, "a number");
  return number_;
}

size_t Json::natural() const {
  if (number() < 0 || number_ > INT32_MAX || number_ != std::floor(number_)) {
    throw Error("'" + key_ + "' must be a whole number from 0 to 2147483647.");
  }
  return static_cast<size_t>(number_);
}

bool Json::truth() const {
  expect(Kind::truth, "true or false");
  return number_ != 0;
}

}  // namespace qnn_runner
