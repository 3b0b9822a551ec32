// The machine: its clock, and what Qualcomm's libraries would fail on obscurely or crash on.
#pragma once

#include <string>

namespace qnn_runner {

// Seconds, on a clock that never jumps.
double now();

// The libraries must load, and be no older than the release that compiled the program.
void check_qnn_runtime(const std::string& compiled_by);

// The x86 emulator crashes on a context that holds the graphs of several methods.
void check_emulator_can_load(const std::string& path);

}  // namespace qnn_runner
