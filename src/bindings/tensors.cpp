#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "checkpoint/io/chunk.h"
#include "checkpoint/tensor/crc32.h"
#include "checkpoint/tensor/lerp.h"
#include "checkpoint/tensor/view.h"

namespace lowtide::bindings {
namespace {

/// Continues `crc` over the elements, in row-major order.
Crc checksum(const View& view, Crc crc) {
  const ElementType element = view.type();
  if (const std::byte* const packed = view.contiguous_data(element)) {
    return crc32({packed, static_cast<std::size_t>(view.count() * element.size)}, crc);
  }
  std::vector<std::byte> buffer(cpu_cache_block_size);
  const std::int64_t capacity = cpu_cache_block_size / element.size;
  for (std::int64_t first = 0; first < view.count(); first += capacity) {
    const auto part =
        subspan(std::span(buffer), 0, std::min(capacity, view.count() - first) * element.size);
    view.gather(first, part, element);
    crc = crc32(part, crc);
  }
  return crc;
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::enum_<FloatType>(module, "FloatType")
      .value("none", FloatType::none)
      .value("f32", FloatType::f32)
      .value("f16", FloatType::f16)
      .value("bf16", FloatType::bf16);

  nb::class_<ElementType>(module, "ElementType").def(nb::init<Bytes, FloatType>());

  nb::class_<View>(module, "View")
      .def("__init__",
           [](View* self, std::uintptr_t address, ElementType element,
              const std::vector<std::int64_t>& shape, const std::vector<std::int64_t>& strides) {
             // NOLINTNEXTLINE(performance-no-int-to-ptr)
             new (self) View(reinterpret_cast<std::byte*>(address), element, shape, strides);
           })
      .def("checksum", checksum, ReleaseGil())
      .def("gather",
           [](const View& view, std::int64_t first, nb::bytearray& buffer, ElementType as) {
             const auto capacity = static_cast<Bytes>(buffer.size()) / as.size;
             const auto size =
                 static_cast<std::size_t>(std::min(capacity, view.count() - first) * as.size);
             const std::span packed(static_cast<std::byte*>(buffer.data()), size);
             const nb::gil_scoped_release released;
             view.gather(first, packed, as);
             return size;
           });

  module.def(
      "lerp",
      [](const std::vector<std::tuple<View, View, std::uint32_t>>& tuples, float weight,
         int threads) {
        std::vector<MovingAverage> tensors;
        tensors.reserve(tuples.size());
        for (const auto& [average, latest, seed] : tuples)
          tensors.push_back({average, latest, seed});
        lerp(tensors, weight, threads);
      },
      ReleaseGil());
}

}  // namespace lowtide::bindings
