// The counting sorts that build the graph objects, on numpy arrays whose values Python has checked.
// Each has a reference of the same name in docgraph/ops, which says what it returns.
#include <pybind11/numpy.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

#include "aggregate.h"

namespace docgraph {
namespace {

namespace py = pybind11;

template <class T> using Array = py::array_t<T, py::array::c_style>;

// Calls put(place, i) to sort items 0 to `count` by key(i), stably. starts[k] becomes the first place of key k.
template <class Key, class Put> void counting_sort(int64_t count, int64_t keys, int32_t* starts, Key key, Put put) {
  std::fill_n(starts, keys + 1, 0);
  for (int64_t i = 0; i < count; ++i) ++starts[key(i) + 1];
  std::exclusive_scan(starts + 1, starts + keys + 1, starts + 1, 0);  // each start is one too far right,
  for (int64_t i = 0; i < count; ++i) put(starts[key(i) + 1]++, i);   // where it grows into the next
}

Array<int32_t> sort_edges(Array<int64_t> edges, int64_t sources, int64_t targets) {
  const int64_t count = edges.shape(1);
  Array<int32_t> index(6 * count + sources + targets + 2);
  const int64_t* given = edges.data();
  int32_t *source = index.mutable_data(), *target = source + count;
  {
    py::gil_scoped_release release;
    std::copy_n(given, 2 * count, source);
    const auto group = [count](const int32_t* own, const int32_t* other, int64_t rows, int32_t* out) {
      counting_sort(count, rows, out + 2 * count, [=](int64_t i) { return own[i]; },
                    [=](int64_t place, int64_t i) { out[place] = other[i], out[count + place] = i; });
    };
    group(target, source, targets, source + 2 * count);
    group(source, target, sources, source + 4 * count + targets + 1);
  }
  return index;
}

// Writes entry(0) to entry(count - 1) to `out`, sorted by target and then by type.
template <class Get> void sort_lists(int64_t count, Get entry, int64_t types, Array<int32_t>& starts, Entry* out) {
  const std::unique_ptr<Entry[]> buffer(new Entry[count]);
  Entry* by_type = buffer.get();
  counting_sort(count, types, std::vector<int32_t>(types + 1).data(), [&](int64_t i) { return entry(i).type; },
                [&](int64_t place, int64_t i) { by_type[place] = entry(i); });
  counting_sort(count, starts.size() - 1, starts.mutable_data(), [=](int64_t i) { return by_type[i].target; },
                [=](int64_t place, int64_t i) { out[place] = by_type[i]; });
}

py::tuple sort_entries(Array<int32_t> columns, int64_t sources, int64_t targets, int64_t groups, int64_t types) {
  const int64_t given = columns.shape(1);
  Array<int32_t> starts(targets + groups + 1), transposed_starts(sources + groups + 1), lists({given, int64_t{4}});
  Entry* entries = reinterpret_cast<Entry*>(lists.mutable_data());
  const int32_t* c = columns.data();
  sort_lists(given, [=](int64_t i) { return Entry{c[i], c[given + i], c[2 * given + i], c[3 * given + i]}; }, types,
             starts, entries);

  // A run is the entries of one owner and type. Those of a node make a row, unless they cancel.
  Array<int64_t> rows_per_type(types);
  int64_t *sizes = rows_per_type.mutable_data(), count = 0;
  int32_t* start = starts.mutable_data();
  std::fill_n(sizes, types, 0);
  for (int64_t owner = 0, i = 0; owner < targets + groups; start[++owner] = count) {
    while (i < start[owner + 1]) {
      const int64_t first = i;
      int32_t degree = 0;
      for (; i < start[owner + 1] && entries[i].type == entries[first].type; ++i) degree += entries[i].divisor;
      if (owner >= targets) degree = 1;
      else sizes[entries[first].type] += degree > 0;
      for (int64_t k = first; k < i && degree > 0; ++k)
        entries[count++] = {entries[k].source, entries[k].target, entries[k].type,
                            entries[k].divisor < 0 ? -degree : degree};
    }
  }

  const int64_t rows = std::accumulate(sizes, sizes + types, int64_t{0});
  Array<int64_t> row_node(rows), row_type(rows);
  int64_t *nodes = row_node.mutable_data(), *kinds = row_type.mutable_data();
  std::vector<int64_t> next_row(types);
  std::exclusive_scan(sizes, sizes + types, next_row.begin(), int64_t{0});
  for (int64_t type = 0; type < types; ++type) std::fill_n(kinds + next_row[type], sizes[type], type);
  for (int64_t owner = 0; owner < targets + groups; ++owner) {
    for (int64_t i = start[owner]; i < start[owner + 1]; ++i) {
      const int32_t type = entries[i].type;
      if (owner >= targets) {
        entries[i].target = rows + owner - targets;
      } else {
        next_row[type] += i == start[owner] || type != entries[i - 1].type;
        entries[i].target = next_row[type] - 1, nodes[next_row[type] - 1] = owner;
      }
    }
  }

  Array<int32_t> transposed({count, int64_t{4}});
  const auto flipped = [=](int64_t i) {
    return Entry{entries[i].target, entries[i].source, entries[i].type, entries[i].divisor};
  };
  sort_lists(count, flipped, types, transposed_starts, reinterpret_cast<Entry*>(transposed.mutable_data()));
  return py::make_tuple(starts, lists[py::slice(0, count, 1)], transposed_starts, transposed, row_node, row_type,
                        rows_per_type);
}

}  // namespace

void bind_graphs(py::module_& module) {
  using namespace py::literals;
  module.def("sort_edges", &sort_edges, py::kw_only(), "edges"_a, "sources"_a, "targets"_a);
  module.def("sort_entries", &sort_entries, py::kw_only(), "columns"_a, "sources"_a, "targets"_a, "groups"_a,
             "types"_a);
}

}  // namespace docgraph
