// The LSTM's recurrence. A thread owns one direction of a group of sequences, and steps through them together.
//
// In both passes a step is a few rows times the whole weight matrix, so the matrix is packed into panels that are four
// vectors wide and are read straight through. The sums for a panel go from registers into the gates' arithmetic.
#include "lstm.h"

#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "simd.h"

namespace docgraph {
namespace {

constexpr int kTileRows = kVectorBytes == 64 ? 6 : 3;  // as many rows of four sums as the registers hold
constexpr int64_t kGroup = 4 * kTileRows;              // enough sequences to hide the reading of the weights

// One row of a panel.
template <class T> struct alignas(4 * kLanes<T> * sizeof(T)) Line { T parts[4][kLanes<T>]; };
template <class T> struct Sums { Vec<T> parts[4]; };

// The cache lines that the next step will touch. They lie far apart, so the processor cannot guess them, and waiting
// for them would take as long as the arithmetic. The product fetches them as it goes.
struct Ahead {
  const char **next, **end;
  template <class T> void add(const T* array, int64_t place, int64_t width) {
    if (!array) return;
    const char* start = reinterpret_cast<const char*>(array + place * width);
    for (size_t offset = 0; offset < width * sizeof(T); offset += 64) *end++ = start + offset;
  }
};

// sums[r] = left[r, :depth] @ panel, for each r below `rows`, which is at most Rows.
template <class T, int Rows = kTileRows>
void multiply(int rows, const Acc<T>* left, int64_t stride, const Line<T>* panel, int64_t depth, Sums<T>* sums,
              Ahead& ahead) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply<T, Rows - 1>(rows, left, stride, panel, depth, sums, ahead);
  }
  Vec<T> tile[Rows][4] = {};
  const char** const lines = ahead.next;
  const int64_t fetched = std::min(ahead.end - lines, depth / 2);
  ahead.next += fetched;
  for (int64_t k = 0; k < depth; ++k) {
    if (k < 2 * fetched) __builtin_prefetch(lines[k / 2], 0, 2);
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) {
      const Vec<T> weight = load(panel[k].parts[part]);
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) tile[r][part] += left[r * stride + k] * weight;
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) sums[r] = {{tile[r][0], tile[r][1], tile[r][2], tile[r][3]}};
}

// Where a sequence is, at one step in one direction.
template <class T> struct Step {
  int64_t direction, row, before;  // `before` is the row that this direction reads before, or -1
  Acc<T> *state, *cell;            // `state` is what the next step multiplies; `cell` is carried along
};

// Walks every sequence in both directions, from its last step if `backwards`. pack(direction, panel, lines) fills a
// panel of `depth` lines, announce(ahead, direction, row) lists the memory of a row (12 widths at most), and
// finish(step, panel, sums) takes the product of a panel with the sequence's state.
template <class T, class Arguments, class Pack, class Announce, class Finish>
void recur(const Arguments& a, int64_t panels, int64_t depth, bool backwards, Pack pack, Announce announce,
           Finish finish) {
  const int64_t work = a.rows * a.width * a.width;
  std::vector<Line<T>> packed(2 * panels * depth);
  for (int64_t i = 0; i < 2 * panels; ++i) pack(i / panels, i % panels, &packed[i * depth]);
  int64_t groups = ceil_div(a.sequences, kGroup);
#ifdef _OPENMP
  groups = std::max(groups, std::min(a.sequences, ceil_div(omp_get_max_threads(), 2)));
#endif
  parallel_for(2 * groups, work, [&](int64_t task) {
    // A group takes every groups-th sequence, so all have about the same work and stay sorted by length.
    const int64_t direction = task / groups, group = task % groups, size = ceil_div(a.sequences - group, groups);
    const auto span = [&](int64_t member) { return a.spans + 2 * (group + member * groups); };
    const auto row_at = [&](int64_t member, int64_t time) {
      return span(member)[0] + (direction ? span(member)[1] - 1 - time : time);
    };
    std::vector<const char*> lines_ahead(size * 12 * ceil_div(a.width * sizeof(Acc<T>), 64));
    const int64_t vectors = ceil_div(depth, kLanes<T>) + 1, stride = vectors * kLanes<T>;  // + 1: other cache sets
    std::vector<Vec<T>> memory(3 * size * vectors);
    Acc<T>* state = reinterpret_cast<Acc<T>*>(memory.data());
    Acc<T> *next = state + size * stride, *cells = next + size * stride;
    for (int64_t turn = 0, longest = span(0)[1]; turn < longest; ++turn, std::swap(state, next)) {
      const int64_t time = backwards ? longest - 1 - turn : turn;
      const int64_t then = backwards ? time - 1 : time + 1;
      Ahead ahead{lines_ahead.data(), lines_ahead.data()};
      int active = 0;
      for (; active < size && span(active)[1] > time; ++active)
        if (0 <= then && then < span(active)[1]) announce(ahead, direction, row_at(active, then));
      const int tile = ceil_div(active, ceil_div(active, kTileRows));
      for (int64_t i = 0; i < panels; ++i) {
        const int64_t panel = turn % 2 ? panels - 1 - i : i;  // start with the weights that are still in the cache
        const Line<T>* lines = &packed[(direction * panels + panel) * depth];
        Sums<T> sums[kGroup];
        for (int first = 0; first < active; first += tile)
          multiply(std::min(tile, active - first), state + first * stride, stride, lines, depth, sums + first, ahead);
        for (int member = 0; member < active; ++member) {
          const int64_t row = row_at(member, time), before = time == 0 ? -1 : row_at(member, time - 1);
          finish(Step<T>{direction, row, before, next + member * stride, cells + member * stride}, panel, sums[member]);
        }
      }
    }
  });
}

// A panel holds all four gates of one vector of units.
template <class T> void lstm_forward(const LstmForward<T>& a) {
  const int64_t width = a.width;
  const auto pack = [&](int64_t direction, int64_t panel, Line<T>* lines) {
    const int64_t unit = panel * kLanes<T>, units = std::min<int64_t>(kLanes<T>, width - unit);
    for (int gate = 0; gate < 4; ++gate) {
      const T* weight = (direction ? a.reverse_weight : a.forward_weight) + (gate * width + unit) * width;
      for (int64_t k = 0; k < width; ++k)
        for (int64_t lane = 0; lane < units; ++lane) lines[k].parts[gate][lane] = weight[lane * width + k];
    }
  };
  const auto input = [&](int64_t direction, int64_t row) { return 2 * (a.inputs ? a.inputs[row] : row) + direction; };
  const auto announce = [&](Ahead& ahead, int64_t direction, int64_t row) {
    ahead.add(a.gates, input(direction, row), 4 * width);
    ahead.add(a.cells, 2 * row + direction, width);
    ahead.add(a.out, 2 * row + direction, width);
  };
  const auto finish = [&](Step<T> step, int64_t panel, const Sums<T>& sums) {
    const int64_t unit = panel * kLanes<T>, at = (2 * step.row + step.direction) * width + unit;
    const T* bias = a.bias + step.direction * 4 * width + unit;
    T* gates = a.gates + input(step.direction, step.row) * 4 * width + unit;
    for_each_vector<T>(std::min<int64_t>(kLanes<T>, width - unit), [&](int64_t, auto n) {
      const auto total = [&](int gate) {
        return sums.parts[gate] + load(gates + gate * width, n) + load(bias + gate * width, n);
      };
      const Vec<T> i = sigmoid(total(0)), f = sigmoid(total(1)), g = tanh(total(2)), o = sigmoid(total(3));
      const Vec<T> cell = f * load(step.cell + unit) + i * g, state = o * tanh(cell);
      store(step.cell + unit, cell);
      store(step.state + unit, state);
      store(a.out + at, state, n);
      if (!a.cells) return;
      store(a.cells + at, cell, n);
      const Vec<T> activations[] = {i, f, g, o};
      for (int gate = 0; gate < 4; ++gate) store(gates + gate * width, activations[gate], n);
    });
  };
  recur<T>(a, ceil_div(width, kLanes<T>), width, false, pack, announce, finish);
}

// The state is the gradient of the later step's gates, and a panel turns it into that of four vectors of units.
template <class T> void lstm_backward(const LstmBackward<T>& a) {
  constexpr int64_t kUnits = 4 * kLanes<T>;
  const int64_t width = a.width;
  const auto pack = [&](int64_t direction, int64_t panel, Line<T>* lines) {
    const T* weight = (direction ? a.reverse_weight : a.forward_weight) + panel * kUnits;
    for (int64_t k = 0; k < 4 * width; ++k)
      memcpy(lines + k, weight + k * width, std::min(kUnits, width - panel * kUnits) * sizeof(T));
  };
  const auto announce = [&](Ahead& ahead, int64_t direction, int64_t row) {
    const int64_t place = 2 * row + direction, before = std::clamp(direction ? row + 1 : row - 1, {}, a.rows - 1);
    ahead.add(a.gates, place, 4 * width);
    ahead.add(a.grad_gates.at(row, 0), direction, 4 * width);
    ahead.add(a.grad, place, width);
    ahead.add(a.cells, 2 * before + direction, width);
    ahead.add(a.out, 2 * before + direction, width);
    ahead.add(a.previous, direction * a.rows + row, width);
  };
  const auto finish = [&](Step<T> step, int64_t panel, const Sums<T>& sums) {
    for_each_vector<T>(std::min(kUnits, width - panel * kUnits), [&](int64_t offset, auto n) {
      const int64_t unit = panel * kUnits + offset, place = 2 * step.row + step.direction;
      const int64_t at = place * width + unit, gates = place * 4 * width + unit;
      const auto before = [&](const auto* states) {
        return step.before < 0 ? Vec<T>{} : load(states + (2 * step.before + step.direction) * width + unit, n);
      };
      const auto gate = [&](int number) { return load(a.gates + gates + number * width, n); };
      const Vec<T> i = gate(0), f = gate(1), g = gate(2), o = gate(3), squashed = tanh(load(a.cells + at, n));
      const Vec<T> grad = sums.parts[offset / kLanes<T>] + load(a.grad + at, n);
      const Vec<T> grad_cell = load(step.cell + unit) + grad * o * (1 - squashed * squashed);
      store(step.cell + unit, grad_cell * f);
      const Vec<T> grads[] = {grad_cell * g * i * (1 - i), grad_cell * before(a.cells) * f * (1 - f),
                              grad_cell * i * (1 - g * g), grad * squashed * o * (1 - o)};
      for (int number = 0; number < 4; ++number) {
        store(step.state + number * width + unit, grads[number], n);
        store(a.grad_gates.at(step.row, (4 * step.direction + number) * width + unit), grads[number], n);
      }
      store(a.previous + (step.direction * a.rows + step.row) * width + unit, before(a.out), n);
    });
  };
  recur<T>(a, ceil_div(width, kUnits), 4 * width, true, pack, announce, finish);
}

}  // namespace

DOCGRAPH_CPU_KERNEL(LstmForward, lstm_forward)
DOCGRAPH_CPU_KERNEL(LstmBackward, lstm_backward)

}  // namespace docgraph
