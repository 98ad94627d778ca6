// These hashes are the same in every process and release, so they may key random streams.
#pragma once

#include <cstdint>
#include <string_view>

namespace graphrun {

/// Folds `value` into `seed`, with the SplitMix64 finaliser.
constexpr uint64_t hash_mix(uint64_t seed, uint64_t value) {
  uint64_t x = (seed * 0x9e3779b97f4a7c15ULL) + value + 0x632be59bd9b4e019ULL;
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31U);
}

/// Returns the FNV-1a hash of the text.
constexpr uint64_t hash_text(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325ULL;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3ULL;
  return hash;
}

}  // namespace graphrun
