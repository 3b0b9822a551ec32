#pragma once

#include <istream>
#include <string>

namespace qnn_runner {

// The SHA-256 (FIPS 180-4) of the rest of a stream, in hexadecimal. The NDK has no library for it.
std::string sha256(std::istream& stream);

}  // namespace qnn_runner
