#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/draft.h"
#include "checkpoint/formats/zip.h"
#include "checkpoint/store/checkpoint_folder.h"
#include "checkpoint/store/parts_folder.h"
#include "checkpoint/store/sharded_save.h"
#include "checkpoint/store/spill.h"

namespace lowtide::bindings {
namespace {

/// Each entry's name, size, dtype and shape.
using Listing = std::vector<std::tuple<std::string, Bytes, std::string, std::vector<std::int64_t>>>;

std::vector<Entry> entries_from(const Listing& listing) {
  std::vector<Entry> entries;
  entries.reserve(listing.size());
  for (const auto& [name, size, dtype, shape] : listing)
    entries.push_back({name, size, dtype, shape});
  return entries;
}

void append_bytes(const Draft& draft, const nb::bytes& bytes) {
  const std::array shape{static_cast<std::int64_t>(bytes.size())};
  const std::array strides{std::int64_t{1}};
  const View view(static_cast<std::byte*>(const_cast<void*>(bytes.data())), {}, shape, strides);
  const nb::gil_scoped_release released;
  draft.open().append(view, {});
}

nb::list commit(const Draft& draft) {
  const Warnings warnings = [&] {
    const nb::gil_scoped_release released;
    return draft.open().commit();
  }();
  nb::list texts;
  for (const std::string& warning : warnings) texts.append(decoded(warning));
  return texts;
}

Draft begin_safetensors(Ticker& ticker, const fs::path& path, const Listing& listing,
                        const Metadata& metadata) {
  std::vector<Entry> tensors = entries_from(listing);
  sort_for_safetensors(tensors);
  auto framing = frame_safetensors(std::move(tensors), metadata);
  return Draft(std::make_unique<FileSave>(path, std::move(framing), ticker));
}

Draft begin_shards(Ticker& ticker, const fs::path& index, const Listing& listing,
                   const Metadata& metadata, Bytes most_shard_bytes) {
  return Draft(std::make_unique<ShardedSave>(index, entries_from(listing), metadata,
                                             most_shard_bytes, ticker));
}

Draft begin_zip(Ticker& ticker, const fs::path& path, const Listing& listing) {
  return Draft(
      std::make_unique<FileSave>(path, frame_zip(entries_from(listing), "archive"), ticker));
}

Draft begin_step(Ticker& ticker, CheckpointFolder& folder, Step step, const Listing& listing) {
  return Draft(folder.save(step, entries_from(listing), ticker));
}

Draft begin_part(Ticker& ticker, const fs::path& path, const Listing& listing) {
  return Draft(std::make_unique<PartSave>(path, entries_from(listing), ticker));
}

Draft begin_spill(Ticker& ticker, const fs::path& folder, const Listing& listing) {
  return Draft(std::make_unique<Spill>(folder, entries_from(listing), ticker));
}

}  // namespace

void bind_saving(nb::module_& module) {
  nb::class_<Draft>(module, "Draft")
      .def("order", [](const Draft& draft) { return draft.open().order(); })
      .def(
          "append",
          [](const Draft& draft, const View& piece, Element as) { draft.open().append(piece, as); },
          ReleaseGil())
      .def("append_bytes", append_bytes)
      .def(
          "end_entry", [](const Draft& draft) { draft.open().end_entry(); }, ReleaseGil())
      .def("commit", commit)
      .def("close", &Draft::close, ReleaseGil());

  nb::class_<CheckpointFolder>(module, "CheckpointFolder")
      .def(nb::init<fs::path, std::optional<std::size_t>>(), nb::arg("folder"),
           nb::arg("keep").none())
      .def("path_of", &CheckpointFolder::path_of)
      .def("steps", &CheckpointFolder::steps)
      .def("resumed_from", &CheckpointFolder::resumed_from);

  const nb::keep_alive<0, 1> holds_ticker;
  module.def("begin_safetensors", begin_safetensors, ReleaseGil(), holds_ticker);
  module.def("begin_shards", begin_shards, ReleaseGil(), holds_ticker);
  module.def("begin_zip", begin_zip, ReleaseGil(), holds_ticker);
  module.def("begin_part", begin_part, ReleaseGil(), holds_ticker);
  module.def("begin_spill", begin_spill, ReleaseGil(), holds_ticker);
  module.def("is_in_memory", is_in_memory);
  module.def("begin_step", begin_step, ReleaseGil(), holds_ticker, nb::keep_alive<0, 2>());
}

}  // namespace lowtide::bindings
