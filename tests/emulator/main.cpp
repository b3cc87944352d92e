// Serves kernel calls on standard input and output; __init__.py is the other end.
//
// A request is: the kernel's name on a line, then int64 words: reversed, dtype, the number of fields, and for each
// field (value, -1) or (address modulo 16, size) and that many bytes. The reply is each buffer's bytes after the call,
// and the most loads that one thread made. Each buffer gets a heap block that ends where it does, so ASan sees any
// access past it.
#include <iostream>
#include <string>
#include <vector>

#include "cuda_runtime.h"
#include "kernels.h"

static int64_t read_word() {
  int64_t word;
  std::cin.read(reinterpret_cast<char*>(&word), sizeof word);
  return word;
}

using namespace docgraph;

// `fields` come in the order of DOCGRAPH_FIELDS, which here must be that of the struct.
template <class Arguments> static void call(const std::vector<int64_t>& fields) {
  Arguments arguments;
  memcpy(&arguments, fields.data(), sizeof arguments);
  run<Target::cuda>(arguments, nullptr);
}

template <template <class> class K> static void dispatch(int dtype, const std::vector<int64_t>& fields) {
  void (*calls[])(const std::vector<int64_t>&) = {call<K<float>>, call<K<double>>, call<K<BFloat16>>, call<K<Half>>};
  calls[dtype](fields);
}

int main() {
  struct Buffer { char* block; int64_t offset, size; };
  std::ios::sync_with_stdio(false);
  for (std::string name; std::getline(std::cin, name);) {
    emulator::reversed = read_word(), emulator::most_loads = 0;
    const int dtype = read_word();
    std::vector<int64_t> fields(read_word());
    std::vector<Buffer> buffers;
    for (int64_t& field : fields) {
      const int64_t value = read_word(), size = read_word();
      field = value;
      if (size < 0) continue;
      buffers.push_back({new char[value + size], value, size});
      std::cin.read(buffers.back().block + value, size);
      field = reinterpret_cast<int64_t>(buffers.back().block + value);
    }
#define CALL(Kernel) if (name == #Kernel) dispatch<Kernel>(dtype, fields);
    DOCGRAPH_KERNELS(CALL)
    for (const auto [block, offset, size] : buffers) {
      std::cout.write(block + offset, size);
      delete[] block;
    }
    std::cout.write(reinterpret_cast<char*>(&emulator::most_loads), sizeof emulator::most_loads);
    std::cout.flush();
  }
}
