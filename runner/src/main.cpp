// qnn-runner: answers messages on standard input, as docs/bundle.md describes.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <new>

#include "manifest.h"
#include "platform.h"
#include "qnn_runner/runner.h"

namespace qnn_runner {
namespace {

using std::to_string;
constexpr int kProtocol = 1;
constexpr size_t kLongestLine = 1 << 22, kChunk = 1 << 20;
const char kUsage[] = "Usage: qnn-runner BUNDLE | qnn-runner --program FILE.pte [QNN_VERSION]\n";

FILE* replies;

// A line of JSON, and then the bytes of the tensors that it lists.
struct Message {
  Json header;
  std::vector<Tensor> tensors;
};

std::optional<Message> receive() {
  std::string line;
  for (int letter; (letter = std::getchar()) != '\n'; line += static_cast<char>(letter)) {
    if (letter == EOF && line.empty()) return {};
    if (letter == EOF) throw Error("It ends within its first line.");
    if (line.size() == kLongestLine) throw Error("Its first line is too long.");
  }
  Message message{Json::parse(line), {}};
  for (const Json& described : message.header["tensors"].items()) {
    Tensor tensor{read_spec(described), {}};
    // Memory is taken as the bytes arrive, not on the header's word.
    while (const size_t more = std::min(kChunk, tensor.spec.bytes() - tensor.data.size())) {
      tensor.data.resize(tensor.data.size() + more);
      if (std::fread(&*(tensor.data.end() - more), 1, more, stdin) != more) {
        throw Error("It ends within a tensor.");
      }
    }
    message.tensors.push_back(std::move(tensor));
  }
  return message;
}

// Each of the fields ends in a comma.
void reply(const std::string& fields, const std::vector<Tensor>& tensors = {}) {
  std::string list;
  for (const Tensor& tensor : tensors) {
    const std::string text = tensor.spec.text();
    list += std::string(list.empty() ? "" : ",") + "{\"dtype\":" + Json::quote(tensor.spec.dtype) +
            ",\"shape\":" + text.substr(text.find('[')) + "}";
  }
  std::fprintf(replies, "{%s\"tensors\":[%s]}\n", fields.c_str(), list.c_str());
  for (const Tensor& tensor : tensors) std::fwrite(tensor.data.data(), 1, tensor.data.size(), replies);
  std::fflush(replies);
}

void refuse(const std::string& cause) { reply("\"error\":" + Json::quote(cause) + ","); }

std::string progress(const Runner& runner) {
  const Timings& times = runner.timings();
  return "\"used\":" + to_string(runner.used()) + ",\"vision\":" + to_string(times.vision) +
         ",\"prefill\":" + to_string(times.prefill) + ",\"decode\":" + to_string(times.decode) + ",";
}

Request read_request(Message& message) {
  const Json& header = message.header;
  Request request;
  request.kept = header["kept"].natural();
  for (const Json& id : header["ids"].items()) request.ids.push_back(id.natural());
  for (const Json& at : header["positions"].items()) request.positions.push_back(at.number());
  size_t taken = 0;
  for (const Json& each : header["pictures"].items()) {
    Picture picture{each["method"].string(), {}, each["first_token"].natural(), each["tokens"].natural()};
    for (size_t left = each["inputs"].natural(); left; --left) {
      if (taken == message.tensors.size()) throw Error("The pictures lack some of their tensors.");
      picture.inputs.push_back(std::move(message.tensors[taken++]));
    }
    request.pictures.push_back(std::move(picture));
  }
  if (taken < message.tensors.size()) throw Error("Some tensors belong to no picture.");
  return request;
}

void answer(Message& message, Program& program, Runner* runner) {
  const Json& header = message.header;
  const std::string& action = header["do"].string();
  if (action == "call") {
    const std::string& method = header["method"].string();
    program.load(method);
    const double started = now();
    const auto outputs = program.call(method, message.tensors);
    reply("\"seconds\":" + to_string(now() - started) + ",", outputs);
  } else if (action == "prefill" && runner) {
    const bool wanted = header["hidden"].truth();
    std::vector<Tensor> hidden;
    hidden.push_back(runner->prefill(read_request(message)));
    hidden.resize(wanted);
    reply(progress(*runner), hidden);
  } else if (action == "next" && runner) {
    const auto token = runner->next(
        {header["temperature"].number(), header["top_k"].natural(), header["draw"].number()});
    reply(progress(*runner) + "\"token\":" + (token ? to_string(*token) : "null") + ",");
  } else {
    throw Error("Cannot do '" + action + "'. Choose call or, with a bundle, prefill or next.");
  }
}

[[noreturn]] void stop(const std::string& cause) {
  refuse(cause);
  std::fprintf(stderr, "qnn-runner: %s\n", cause.c_str());
  _exit(1);
}

// Never returns, for the destructors in Qualcomm's libraries can crash.
[[noreturn]] void serve(Program& program, Runner* runner) {
  reply("\"protocol\":" + to_string(kProtocol) + ",");
  for (;;) {
    std::optional<Message> message;
    try {
      message = receive();
    } catch (const Error& error) {  // where the next one begins is now unknown
      stop(std::string("A message is malformed. ") + error.what());
    }
    if (!message) _exit(0);
    try {
      answer(*message, program, runner);
    } catch (const Error& error) {
      refuse(error.what());
    }
  }
}

}  // namespace
}  // namespace qnn_runner

int main(int count, char** arguments) {
  using namespace qnn_runner;
  const std::string first = count > 1 ? arguments[1] : "--help";
  const bool bare = first == "--program" && (count == 3 || count == 4);
  if (!bare && (count != 2 || first.rfind("--", 0) == 0)) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  replies = fdopen(dup(STDOUT_FILENO), "wb");
  dup2(STDERR_FILENO, STDOUT_FILENO);  // the libraries print to standard output
  try {
    if (bare) {
      Program program(arguments[2], count == 4 ? arguments[3] : "");
      serve(program, nullptr);
    }
    Runner runner(first);
    serve(runner.program(), &runner);
  } catch (const std::bad_alloc&) {
    stop("Out of memory. Close other apps, or export with a smaller --context.");
  } catch (const std::exception& error) {
    stop(error.what());
  }
}
