#include "platform.h"

#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <map>
#include <utility>
#include <vector>

#include "qnn_runner/tensor.h"

namespace qnn_runner {
namespace {

#ifdef __x86_64__
constexpr bool kOnEmulator = true;
#else
constexpr bool kOnEmulator = false;
#endif

// The start of QNN's public QnnInterface_t, so that the x86 build needs no SDK.
struct QnnInterface {
  uint32_t backend;
  const char* provider;
  uint32_t versions[6];
  void* earlier_functions[4];
  uint64_t (*get_build_id)(const char**);
};

void* open_library(const std::string& name) {
  if (void* library = dlopen(name.c_str(), RTLD_NOW)) return library;
  throw Error("Cannot load " + name + " (" + dlerror() +
              "). Put Qualcomm's libraries on LD_LIBRARY_PATH.");
}

std::string runtime_version() {
  open_library("libQnnSystem.so");
  const auto get_providers = reinterpret_cast<uint64_t (*)(const QnnInterface***, uint32_t*)>(
      dlsym(open_library("libQnnHtp.so"), "QnnInterface_getProviders"));
  const QnnInterface** providers = nullptr;
  uint32_t count = 0;
  const char* version = nullptr;
  if (!get_providers || get_providers(&providers, &count) || !count ||
      providers[0]->get_build_id(&version) || !version) {
    throw Error("libQnnHtp.so does not give its version. Copy it again from the QAIRT SDK.");
  }
  return version;
}

std::pair<int, int> release(const std::string& version) {
  std::pair<int, int> numbers;
  if (std::sscanf(version.c_str(), "v%4d.%4d", &numbers.first, &numbers.second) != 2) {
    throw Error("'" + version + "' is not a QNN version, such as v2.53.0.");
  }
  return numbers;
}

// Follows a .pte's FlatBuffer tables by their offsets. ExecuTorch installs no header for them.
class Tables {
 public:
  explicit Tables(const std::string& path) : path_(path), file_(path, std::ios::binary) {}

  template <class T>
  T read(int64_t at) {
    T value;
    if (!file_.seekg(at).read(reinterpret_cast<char*>(&value), sizeof value)) {
      throw Error(path_ + " is damaged. Copy or export it again.");
    }
    return value;
  }

  int64_t follow(int64_t at) { return at + read<uint32_t>(at); }

  // Zero if the field is absent.
  int64_t field(int64_t table, int number) {
    const int64_t offsets = table - read<int32_t>(table);
    const int slot = 4 + 2 * number;
    const int offset = slot < read<uint16_t>(offsets) ? read<uint16_t>(offsets + slot) : 0;
    return offset ? table + offset : 0;
  }

  std::vector<int64_t> children(int64_t table, int number) {
    std::vector<int64_t> found;
    if (const int64_t at = field(table, number)) {
      const int64_t list = follow(at), count = read<uint32_t>(list);
      for (int64_t i = 1; i <= count; ++i) found.push_back(follow(list + 4 * i));
    }
    return found;
  }

 private:
  std::string path_;
  std::ifstream file_;
};

}  // namespace

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void check_qnn_runtime(const std::string& compiled_by) {
  const std::string found = runtime_version();
  if (!compiled_by.empty() && release(found) < release(compiled_by)) {
    throw Error("The QNN runtime is " + found + ", older than the " + compiled_by +
                " that compiled the model. Use the libraries of a QAIRT SDK at least as new, or"
                " export with QNN_SDK_ROOT set to the older SDK.");
  }
}

void check_emulator_can_load(const std::string& path) {
  if (!kOnEmulator) return;
  constexpr int kPlans = 1, kDelegates = 7, kProcessed = 1, kIndex = 1;  // in program.fbs
  Tables tables(path);
  std::map<uint32_t, int64_t> users;  // the first method to use each context
  for (const int64_t plan : tables.children(tables.follow(0), kPlans)) {
    for (const int64_t delegate : tables.children(plan, kDelegates)) {
      const int64_t at = tables.field(tables.follow(tables.field(delegate, kProcessed)), kIndex);
      if (users.emplace(at ? tables.read<uint32_t>(at) : 0, plan).first->second != plan) {
        throw Error(path + " shares weights between methods, which only a phone can load. For x86,"
                    " run: python -m qnn_export.runtime.phone.twin BUNDLE COPY");
      }
    }
  }
}

}  // namespace qnn_runner
