#include "core/base/labels.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include "bindings/engine.hpp"

namespace gramfit::bindings {
namespace {

using py::handle;
using Layout = LabelChunk::Layout;

// The layouts of these three are fixed by Arrow's C data interface.
struct ArrowSchema {
  const char *format, *name, *metadata;
  std::int64_t flags, n_children;
  ArrowSchema **children, *dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  std::int64_t length, null_count, offset, n_buffers, n_children;
  const char** buffers;
  ArrowArray **children, *dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowArrayStream {
  int (*get_schema)(ArrowArrayStream*, ArrowSchema*);
  int (*get_next)(ArrowArrayStream*, ArrowArray*);
  const char* (*get_last_error)(ArrowArrayStream*);
  void (*release)(ArrowArrayStream*);
  void* private_data;
};

template <class T>
struct Owned : T {
  Owned() : T{} {}
  Owned(const Owned&) = delete;
  ~Owned() {
    if (this->release) this->release(this);
  }
};

// The chunks of some columns, and what keeps their memory alive.
class LabelColumns {
 public:
  explicit LabelColumns(const py::tuple& columns) {
    for (const handle column : columns) {
      if (py::isinstance<py::tuple>(column)) {
        add_packed(column.cast<py::tuple>());
      } else if (py::isinstance<py::array>(column)) {
        add_array(py::reinterpret_borrow<py::array>(column));
      } else {
        add_stream(column.attr("__arrow_c_stream__")().cast<py::capsule>());
      }
    }
  }

  py::array_t<std::int32_t> room_for_codes() const {
    Index count = 0;
    for (const LabelChunk& chunk : chunks) count += chunk.count;
    return py::array_t<std::int32_t>(count);
  }

  std::vector<LabelChunk> chunks;

 private:
  void add_packed(const py::tuple& texts) {
    const std::string_view bytes = texts[1].cast<py::bytes>();
    const auto size = static_cast<Index>(bytes.size());
    const auto& offsets = offsets_.emplace_back(indices_of(texts[0], "offsets", kAny, 0, size + 1));
    require(!offsets.empty() && std::is_sorted(offsets.begin(), offsets.end()), "offsets",
            "must rise");
    const auto* items = reinterpret_cast<const char*>(offsets.data());
    chunks.push_back(
        {Layout::offsets64, static_cast<Index>(offsets.size()) - 1, items, {bytes.data()}});
  }

  void add_array(const py::array& array) {
    require(array.ndim() == 1 && array.flags() & py::array::c_style, "labels",
            "must be contiguous");
    const char kind = array.dtype().kind();
    require(kind == 'S' || kind == 'U' || (kind == 'i' && array.itemsize() == 8), "labels",
            "must be text or int64");
    const Layout layout = kind == 'i'   ? Layout::words
                          : kind == 'S' ? Layout::padded
                                        : Layout::padded_ucs4;
    chunks.push_back(
        {layout, array.size(), static_cast<const char*>(array.data()), {}, array.itemsize()});
  }

  void add_stream(const py::capsule& capsule) {
    auto* stream =
        static_cast<ArrowArrayStream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
    if (!stream) throw py::error_already_set();
    Owned<ArrowSchema> schema;
    require(!stream->get_schema(stream, &schema), "labels", "cannot be read");
    const std::map<std::string, Layout> layouts{{"u", Layout::offsets32}, {"z", Layout::offsets32},
                                                {"U", Layout::offsets64}, {"Z", Layout::offsets64},
                                                {"vu", Layout::views},    {"vz", Layout::views}};
    const auto layout = layouts.find(schema.format);
    require(layout != layouts.end(), "labels", "must be text");
    for (;;) {
      ArrowArray& array = arrays_.emplace_back();
      require(!stream->get_next(stream, &array), "labels", "cannot be read");
      if (!array.release) return;
      const char** buffers = array.buffers;
      const auto* valid =
          reinterpret_cast<const std::uint8_t*>(array.null_count ? buffers[0] : nullptr);
      chunks.push_back({layout->second,
                        array.length,
                        buffers[1],
                        {buffers + 2, buffers + array.n_buffers},
                        0,
                        valid,
                        array.offset});
    }
  }

  std::deque<std::vector<Index>> offsets_;
  std::deque<Owned<ArrowArray>> arrays_;
};

// Returns the codes, and the levels as offsets and bytes.
py::tuple code_chunks(const Engine& engine, const std::vector<LabelChunk>& chunks,
                      py::array_t<std::int32_t> codes) {
  std::int32_t* out = codes.mutable_data();
  const LevelTable table =
      engine.run([&](Context context) { return code_labels(context, chunks, out); });
  return py::make_tuple(codes, py::array_t<Index>(table.size() + 1, table.offsets.data()),
                        py::bytes(table.bytes));
}

py::tuple code_columns(const Engine& engine, const py::tuple& labels) {
  const LabelColumns columns(labels);
  return code_chunks(engine, columns.chunks, columns.room_for_codes());
}

// None unless each object is a str that UTF-8 can hold, or is None or NaN. The text is copied,
// since another thread could free an object once the GIL is released.
py::object code_objects(const Engine& engine, const py::array& array) {
  require(array.ndim() == 1 && array.flags() & py::array::c_style && array.dtype().kind() == 'O',
          "labels", "must be contiguous objects");
  constexpr Index kAhead = 16;
  const auto* objects = static_cast<PyObject* const*>(array.data());
  const Index count = array.size();
  std::vector<Index> ends(count + 1);
  std::vector<std::uint8_t> valid(count / 8 + 1, 0xff);
  std::string bytes;
  for (Index i = 0; i < count; ++i) {
    if (i + kAhead < count) __builtin_prefetch(objects[i + kAhead]);
    PyObject* const object = objects[i];
    if (!object || object == Py_None ||
        (PyFloat_Check(object) && std::isnan(PyFloat_AS_DOUBLE(object)))) {
      valid[i / 8] &= static_cast<std::uint8_t>(~(1 << i % 8));
    } else {
      Py_ssize_t size;
      const char* text =
          PyUnicode_CheckExact(object) ? PyUnicode_AsUTF8AndSize(object, &size) : nullptr;
      if (!text) {
        PyErr_Clear();
        return py::none();
      }
      bytes.append(text, size);
    }
    ends[i + 1] = static_cast<Index>(bytes.size());
  }
  const auto* items = reinterpret_cast<const char*>(ends.data());
  const LabelChunk chunk{Layout::offsets64, count, items, {bytes.data()}, 0, valid.data()};
  return code_chunks(engine, {chunk}, py::array_t<std::int32_t>(count));
}

// The table lives only as long as the function that is returned, and Python cannot change it.
py::cpp_function label_finder(const Engine& engine, handle levels) {
  const LabelColumns known(py::make_tuple(levels));
  py::array_t<std::int32_t> unused = known.room_for_codes();
  std::int32_t* row_codes = unused.mutable_data();
  auto made =
      engine.run([&](Context context) { return code_labels(context, known.chunks, row_codes); });
  require(made.size() == unused.size(), "levels", "must be distinct");
  return py::cpp_function([table = std::move(made)](const Engine& runner, handle labels) {
    const LabelColumns columns(py::make_tuple(labels));
    py::array_t<std::int32_t> codes = columns.room_for_codes();
    std::int32_t* out = codes.mutable_data();
    runner.run([&](Context context) { find_labels(context, table, columns.chunks, out); });
    return codes;
  });
}

py::tuple narrow(const Engine& engine, handle values) {
  const Index* data = integers_of(values, "values", kAny);
  const auto count = static_cast<Index>(py::len(values));
  py::array_t<std::int32_t> low_bits(count);
  std::int32_t* out = low_bits.mutable_data();
  const Extremes found =
      engine.run([&](Context context) { return narrow_integers(context, data, count, out); });
  return py::make_tuple(low_bits, found.least, found.most);
}

}  // namespace

void bind_labels(py::class_<Engine>& engine) {
  engine.def("code_labels", code_columns)
      .def("code_objects", code_objects)
      .def("label_finder", label_finder)
      .def("narrow_integers", narrow);
}

}  // namespace gramfit::bindings
