#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "checkpoint/io/io_buffer.h"
#include "checkpoint/tensor/crc32.h"
#include "checkpoint/tensor/lerp.h"
#include "checkpoint/tensor/view.h"

namespace lowtide::bindings {
namespace {

/// Goes on from `crc`, with the elements in row order.
Crc checksum(const View& view, Crc crc) {
  const Element element = view.element();
  if (const std::byte* const packed = view.packed_as(element)) {
    return crc32({packed, static_cast<std::size_t>(view.count() * element.size)}, crc);
  }
  std::vector<std::byte> buffer(cached_step);
  const std::int64_t room = cached_step / element.size;
  for (std::int64_t first = 0; first < view.count(); first += room) {
    const auto part =
        part_of(std::span(buffer), 0, std::min(room, view.count() - first) * element.size);
    view.gather(first, part, element);
    crc = crc32(part, crc);
  }
  return crc;
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::enum_<Real>(module, "Real")
      .value("none", Real::none)
      .value("f32", Real::f32)
      .value("f16", Real::f16)
      .value("bf16", Real::bf16);

  nb::class_<Element>(module, "Element").def(nb::init<Bytes, Real>());

  nb::class_<View>(module, "View")
      .def("__init__",
           [](View* self, std::uintptr_t address, Element element,
              const std::vector<std::int64_t>& shape, const std::vector<std::int64_t>& strides) {
             // NOLINTNEXTLINE(performance-no-int-to-ptr)
             new (self) View(reinterpret_cast<std::byte*>(address), element, shape, strides);
           })
      .def("checksum", checksum, ReleaseGil())
      .def("gather", [](const View& view, std::int64_t first, nb::bytearray& buffer, Element as) {
        const auto room = static_cast<Bytes>(buffer.size()) / as.size;
        const auto size = static_cast<std::size_t>(std::min(room, view.count() - first) * as.size);
        const std::span packed(static_cast<std::byte*>(buffer.data()), size);
        const nb::gil_scoped_release released;
        view.gather(first, packed, as);
        return size;
      });

  module.def(
      "lerp",
      [](const std::vector<std::tuple<View, View, std::uint32_t>>& all, float weight, int threads) {
        std::vector<Averaged> tensors;
        tensors.reserve(all.size());
        for (const auto& [average, latest, seed] : all) tensors.push_back({average, latest, seed});
        lerp(tensors, weight, threads);
      },
      ReleaseGil());
}

}  // namespace lowtide::bindings
