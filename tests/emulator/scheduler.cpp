// Runs a grid on one CPU thread, with a fiber for each CUDA thread of a block.
//
// A lane runs until it shuffles, and a warp until it reaches a barrier. So each gets as far ahead of the others as CUDA
// allows, and a missing barrier changes the result in one of the two orders.
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

#include "cuda_runtime.h"

namespace emulator {
namespace {

enum State { kReady, kAtShuffle, kAtBarrier, kDone };

// ucontext only starts a fiber: its switches make a system call, and the compiler's own jumps do not.
struct Fiber {
  void* resume[5];
  bool started;
  State state;
  uint64_t sent, published;
  void* caller;  // of the shuffle that it waits at
};

constexpr int kStackBytes = 64 << 10;
Fiber fibers[1024];
void* scheduler[5];
const std::function<void()>* body;

// noipa: callers must not count on the registers that these functions seem to leave alone.
[[gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void suspend(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  if (!__builtin_setjmp(fiber.resume)) jump(scheduler);
}

void fiber_main() {
  for (;;) {
    (*body)();
    suspend(kDone);
  }
}

[[gnu::noipa]] void resume(int thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  if (fibers[thread].started) jump(fibers[thread].resume);
  fibers[thread].started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = malloc(kStackBytes);
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

int in_order(int i, int count) { return reversed ? count - 1 - i : i; }

int count(int first, int size, State state) {
  return std::count_if(fibers + first, fibers + first + size, [=](const Fiber& f) { return f.state == state; });
}

void run_warp(int first, int lanes) {
  for (;;) {
    for (int i = 0; i < lanes; ++i)
      if (const int thread = first + in_order(i, lanes); fibers[thread].state == kReady) resume(thread);
    if (count(first, lanes, kAtShuffle) == 0) return;
    const auto arrived = [=](const Fiber& f) { return f.state == kAtShuffle && f.caller == fibers[first].caller; };
    if (lanes < 32 || !std::all_of(fibers + first, fibers + first + 32, arrived)) {
      fprintf(stderr, "divergent shuffle in block %u, warp %d\n", blockIdx.x, first / 32);
      exit(1);
    }
    for (int i = first; i < first + 32; ++i) fibers[i].published = fibers[i].sent, fibers[i].state = kReady;
  }
}

}  // namespace

void run_grid(const std::function<void()>& thread) {
  body = &thread;
  const int blocks = gridDim.x, threads = blockDim.x, warps = (threads + 31) / 32;
  for (int block = 0; block < blocks; ++block) {
    blockIdx.x = in_order(block, blocks);
    for (int i = 0; i < threads; ++i) fibers[i].state = kReady;
    while (count(0, threads, kDone) < threads) {
      for (int warp = 0; warp < warps; ++warp) {
        const int first = 32 * in_order(warp, warps);
        run_warp(first, min(32, threads - first));
      }
      for (int i = 0; i < threads; ++i)
        if (fibers[i].state == kAtBarrier) fibers[i].state = kReady;
    }
  }
}

void wait_for_block() { suspend(kAtBarrier); }

uint64_t exchange(uint64_t sent, int from_lane) {
  fibers[threadIdx.x].sent = sent;
  fibers[threadIdx.x].caller = __builtin_return_address(0);
  suspend(kAtShuffle);
  return fibers[threadIdx.x / 32 * 32 + from_lane].published;
}

unsigned ballot(bool vote) {
  exchange(vote, 0);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= fibers[threadIdx.x / 32 * 32 + lane].published << lane;
  return votes;
}

}  // namespace emulator
