#include "sha256.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>

namespace qnn_runner {
namespace {

using State = std::array<uint32_t, 8>;
constexpr size_t kBlock = 64, kChunk = 1 << 16;

// The standard's constants are the first 32 fractional bits of the roots of the first primes.
template <size_t Count>
std::array<uint32_t, Count> roots_of_primes(double degree) {
  std::array<uint32_t, Count> result{};
  for (uint32_t number = 2, found = 0; found < Count; ++number) {
    uint32_t divisor = 2;
    while (number % divisor) ++divisor;
    if (divisor < number) continue;
    const double root = std::pow(number, 1 / degree);
    result[found++] = static_cast<uint32_t>(std::ldexp(root - std::floor(root), 32));
  }
  return result;
}

uint32_t rotate(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

void absorb(State& state, const uint8_t* block) {
  static const auto constants = roots_of_primes<64>(3);
  uint32_t words[64];
  for (int i = 0; i < 16; ++i, block += 4) {
    words[i] = uint32_t{block[0]} << 24 | block[1] << 16 | block[2] << 8 | block[3];
  }
  for (int i = 16; i < 64; ++i) {
    const uint32_t early = words[i - 15], late = words[i - 2];
    words[i] = words[i - 16] + words[i - 7] + (rotate(early, 7) ^ rotate(early, 18) ^ early >> 3) +
               (rotate(late, 17) ^ rotate(late, 19) ^ late >> 10);
  }
  State now = state;
#pragma GCC unroll 64
  for (int i = 0; i < 64; ++i) {
    const auto [a, b, c, d, e, f, g, h] = now;
    const uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
                           ((e & f) ^ (~e & g)) + constants[i] + words[i];
    const uint32_t second =
        (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    now = {first + second, a, b, c, d + first, e, f, g};
  }
  for (int i = 0; i < 8; ++i) state[i] += now[i];
}

}  // namespace

std::string sha256(std::istream& stream) {
  State state = roots_of_primes<8>(2);
  std::vector<uint8_t> chunk(kChunk + 2 * kBlock);  // with room for the padding
  uint64_t bits = 0;
  for (bool last = false; !last;) {
    size_t size = stream.read(reinterpret_cast<char*>(chunk.data()), kChunk).gcount();
    bits += 8 * size;
    last = size < kChunk;
    if (last) {
      chunk[size++] = 0x80;
      while (size % kBlock != kBlock - 8) chunk[size++] = 0;
      for (int shift = 56; shift >= 0; shift -= 8) chunk[size++] = bits >> shift & 0xff;
    }
    for (size_t at = 0; at < size; at += kBlock) absorb(state, &chunk[at]);
  }
  char digits[65];
  for (int i = 0; i < 8; ++i) std::snprintf(digits + 8 * i, 9, "%08x", state[i]);
  return digits;
}

}  // namespace qnn_runner
