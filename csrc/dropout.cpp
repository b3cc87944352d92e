#include "dropout.h"

#include "mask.h"

namespace docgraph {
namespace {

template <class T> void dropout(const Dropout<T>& a) {
  constexpr int64_t kBlock = 1 << 14;
  parallel_for(ceil_div(a.count, kBlock), 2 * a.count, [&](int64_t block) {
    const int64_t first = block * kBlock;
    const Mask<T> mask(*a.seed, a.chance);
    for_each_vector<T>(std::min(kBlock, a.count - first), [=, x = a.x, out = a.out](int64_t i, auto n) {
      store(out + first + i, load(x + first + i, n) * mask.at(first + i), n);
    });
  });
}

}  // namespace

DOCGRAPH_CPU_KERNEL(Dropout, dropout)

}  // namespace docgraph
