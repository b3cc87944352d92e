// The Python module. A kernel's arguments come as a dict, which is checked against its struct field by field:
//
//   int64_t, double     a number
//   const T*            a tensor of dtype T, which is copied if it is not contiguous; or None
//   T*                  a contiguous tensor of dtype T; or None
//   Strided<T>          likewise, but a matrix whose rows may lie any distance apart
//   another struct      a dict
//
// Tensors are read through their Python methods, so nothing here depends on a version of torch.
#include <pybind11/pybind11.h>

#include <sstream>
#include <string>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "kernels.h"

namespace docgraph {
namespace {

namespace py = pybind11;

// These objects are never freed: C++ would do so after Python has shut down.
py::handle intern(const std::string& text) { return PyUnicode_InternFromString(text.c_str()); }

template <class T> py::handle dtype_of() {
  const char* name;
  if constexpr (std::is_same_v<T, float>) name = "float32";
  else if constexpr (std::is_same_v<T, double>) name = "float64";
  else if constexpr (std::is_same_v<T, BFloat16>) name = "bfloat16";
  else if constexpr (std::is_same_v<T, Half>) name = "float16";
  else if constexpr (std::is_same_v<T, int32_t> || std::is_same_v<T, Entry>) name = "int32";
  else if constexpr (std::is_same_v<T, int64_t>) name = "int64";
  else if constexpr (std::is_same_v<T, uint8_t>) name = "uint8";
  else static_assert(sizeof(T) == 0, "this type has no dtype");
  return py::object(py::module_::import("torch").attr(name)).release();
}

struct Field {
  enum Kind { integer, real, tensor, matrix, record } kind;
  py::handle dtype;
  bool written;
  std::vector<Field> fields;
  py::handle name;
  ptrdiff_t offset;
};

Field describe(int64_t) { return {Field::integer}; }
[[maybe_unused]] Field describe(double) { return {Field::real}; }
template <class T>
Field describe(T*) { return {Field::tensor, dtype_of<std::remove_const_t<T>>(), !std::is_const_v<T>}; }

template <class T> Field describe(Strided<T> matrix) {
  Field field = describe(matrix.data);
  field.kind = Field::matrix;
  return field;
}

template <class Struct> Field describe(Struct arguments) {
  Field record{Field::record};
  arguments.visit([&](const char* names, auto&... members) {
    static_assert((sizeof members + ...) == sizeof(Struct), "DOCGRAPH_FIELDS must name every field");
    record.fields = {describe(members)...};
    const ptrdiff_t offsets[] = {reinterpret_cast<char*>(&members) - reinterpret_cast<char*>(&arguments)...};
    std::istringstream stream(names);
    std::string name;
    for (size_t i = 0; std::getline(stream >> std::ws, name, ','); ++i)
      record.fields[i].name = intern(name), record.fields[i].offset = offsets[i];
  });
  return record;
}

[[noreturn]] void refuse(const Field& field, const std::string& problem) {
  throw py::type_error("the kernel's argument `" + std::string(py::str(field.name)) + "` " + problem +
                       "; if the compiled kernels are out of date, run `python setup.py build_ext`");
}

py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// Fills a struct. `words` keeps each of its 8-byte words as a Python object, and so any copy of a tensor alive.
struct Filler {
  py::list words;

  template <class Word> void put(char* place, Word word, py::handle value) {
    memcpy(place, &word, sizeof word);
    words.append(value);
  }

  void fill_tensor(const Field& field, py::handle value, char* place) {
    static const py::handle dtype = intern("dtype"), is_neg = intern("is_neg"), resolve_neg = intern("resolve_neg"),
                            is_contiguous = intern("is_contiguous"), contiguous = intern("contiguous"),
                            stride = intern("stride"), data_ptr = intern("data_ptr");
    py::object tensor = py::reinterpret_borrow<py::object>(value);
    const auto call = [&](py::handle method) { return checked(PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr())); };
    const auto copy = [&](py::handle method) {
      if (field.written) refuse(field, "is written, so it must be contiguous");
      tensor = call(method);
    };
    if (!py::getattr(tensor, dtype, py::none()).is(field.dtype))
      refuse(field, "must be a tensor of " + std::string(py::str(field.dtype)));
    if (call(is_neg).ptr() == Py_True) copy(resolve_neg);  // torch may keep a sign apart from the data
    if (field.kind == Field::tensor) {
      if (call(is_contiguous).ptr() != Py_True) copy(contiguous);
      return put(place, call(data_ptr).cast<uintptr_t>(), tensor);
    }
    py::tuple strides = call(stride);
    if (strides.size() != 2) refuse(field, "must be a matrix");
    if (strides[1].cast<int64_t>() != 1 && call(is_contiguous).ptr() != Py_True)
      copy(contiguous), strides = call(stride);
    put(place, call(data_ptr).cast<uintptr_t>(), tensor);
    put(place + sizeof(void*), strides[0].cast<int64_t>(), strides[0]);
  }

  void fill(const Field& field, py::handle value, char* place) {
    switch (field.kind) {
      case Field::integer:
        if (!PyLong_Check(value.ptr())) refuse(field, "must be an integer");
        return put(place, value.cast<int64_t>(), value);
      case Field::real:
        if (!PyFloat_Check(value.ptr()) && !PyLong_Check(value.ptr())) refuse(field, "must be a number");
        return put(place, value.cast<double>(), py::float_(value.cast<double>()));
      case Field::tensor:
        return value.is_none() ? put(place, uintptr_t{0}, value) : fill_tensor(field, value, place);
      case Field::matrix:
        return fill_tensor(field, value, place);
      case Field::record:
        if (!PyDict_Check(value.ptr())) refuse(field, "must be a dict");
        for (const Field& part : field.fields) {
          PyObject* found = PyDict_GetItem(value.ptr(), part.name.ptr());
          if (!found) refuse(part, "is missing");
          fill(part, found, place + part.offset);
        }
        if (py::len(value) > field.fields.size()) refuse(field, "holds a name that is not a field");
    }
  }
};

constexpr int kOnlyCheck = -1;  // a target that runs nothing, for the tests' emulator

// `context` is the stream on a GPU, and the number of threads on the CPU.
template <class Arguments, bool OnGpu> py::list call(int target, uintptr_t context, py::handle values) {
  static Field* layout;  // the GIL guards it
  if (!layout) layout = new Field(describe(Arguments{})), layout->name = intern("arguments");
  Arguments arguments;
  Filler filler;
  filler.fill(*layout, values, reinterpret_cast<char*>(&arguments));
  if (target == kOnlyCheck) return filler.words;
  {
    py::gil_scoped_release release;
#ifdef _OPENMP
    if (Target(target) != Target::cuda) omp_set_num_threads(context);
#endif
    switch (Target(target)) {
      case Target::baseline: run<Target::baseline>(arguments, nullptr); break;
#ifdef __x86_64__
      case Target::avx2: run<Target::avx2>(arguments, nullptr); break;
      case Target::avx512: run<Target::avx512>(arguments, nullptr); break;
#endif
#ifdef DOCGRAPH_WITH_CUDA
      case Target::cuda:
        if constexpr (OnGpu) { run<Target::cuda>(arguments, reinterpret_cast<void*>(context)); break; }
        [[fallthrough]];
#endif
      default: throw std::invalid_argument("this kernel was not compiled for this target");
    }
  }
  return filler.words;
}

// `dtype` is numbered as in docgraph/ops/native.py.
template <template <class> class Kernel, bool OnGpu>
py::list dispatch(int target, int dtype, uintptr_t context, py::handle values) {
  switch (dtype) {
    case 0: return call<Kernel<float>, OnGpu>(target, context, values);
    case 1: return call<Kernel<double>, OnGpu>(target, context, values);
    case 2: return call<Kernel<BFloat16>, OnGpu>(target, context, values);
    case 3: return call<Kernel<Half>, OnGpu>(target, context, values);
    default: throw std::invalid_argument("unknown element type");
  }
}

// The targets that were compiled and that this machine can run, by name. The CPU's come slowest first.
py::dict targets() {
  py::dict found;
  found["baseline"] = int(Target::baseline);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found["avx2"] = int(Target::avx2);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    found["avx512"] = int(Target::avx512);
#endif
#ifdef DOCGRAPH_WITH_CUDA
  found["cuda"] = int(Target::cuda);
#endif
  return found;
}

}  // namespace

void bind_graphs(py::module_& module);
const char* cuda_problem();

}  // namespace docgraph

PYBIND11_MODULE(_kernels, module) {
  module.attr("targets") = docgraph::targets();
  docgraph::bind_graphs(module);
#ifdef DOCGRAPH_WITH_CUDA
  module.def("cuda_problem", &docgraph::cuda_problem);
#endif
#define BIND(Kernel) module.def(#Kernel, &docgraph::dispatch<docgraph::Kernel, true>);
#define BIND_CPU(Kernel) module.def(#Kernel, &docgraph::dispatch<docgraph::Kernel, false>);
  DOCGRAPH_KERNELS(BIND)
  DOCGRAPH_CPU_KERNELS(BIND_CPU)
}
