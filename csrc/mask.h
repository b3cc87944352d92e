// Dropout's mask as a hash of a seed and each element's place, so that it is cheaper to make again than to keep, and
// does not depend on the threads, the dtype or the instruction set.
#pragma once

#include "simd.h"

namespace docgraph {
namespace {

template <class T> class Mask {
 public:
  Mask(int64_t seed, double chance) : seed(seed), threshold(chance * 0x1p32), scale(1 / (1 - chance)) {}

  // For the elements from `place` on: 0 where one is dropped, and else 1 / (1 - chance).
  DOCGRAPH_INLINE Vec<T> at(int64_t place) const {
    Words lanes;
    for (int i = 0; i < kLanes<float>; ++i) lanes[i] = i;
    Words bits = (lanes + uint32_t(place + seed)) * 0x9e3779b1;
    bits = (bits ^ bits >> 16 ^ uint32_t(seed >> 32)) * 0x85ebca6b;
    const auto kept = (bits ^ bits >> 13) * 0xc2b2ae35 >= threshold;
    Vec<T> factors{};
    if constexpr (std::is_same_v<T, double>) for (int i = 0; i < kLanes<T>; ++i) factors[i] = kept[i] ? scale : 0;
    else factors = kept ? factors + scale : factors;
    return factors;
  }

 private:
  uint64_t seed;
  uint32_t threshold;
  Acc<T> scale;
};

}  // namespace
}  // namespace docgraph
