#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "checkpoint/formats/zip.h"
#include "checkpoint/store/checkpoint_folder.h"
#include "checkpoint/store/parts_folder.h"
#include "checkpoint/store/sharded_save.h"
#include "checkpoint/store/staged_folder.h"
#include "platform/folder.h"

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

void append_bytes(const SaveHandle& save, const nb::bytes& bytes) {
  const std::array shape{static_cast<std::int64_t>(bytes.size())};
  const std::array strides{std::int64_t{1}};
  const View view(static_cast<std::byte*>(const_cast<void*>(bytes.data())), {}, shape, strides);
  const nb::gil_scoped_release released;
  save.get().append(view, {});
}

/// Runs `commit` without the GIL, and returns its warnings.
nb::list run_commit(const std::function<Warnings()>& commit) {
  const Warnings warnings = [&] {
    const nb::gil_scoped_release released;
    return commit();
  }();
  nb::list texts;
  for (const std::string& warning : warnings) texts.append(to_python_str(warning));
  return texts;
}

SaveHandle begin_safetensors(ProgressMeter& progress, const fs::path& path, const Listing& listing,
                             const Metadata& metadata) {
  std::vector<Entry> tensors = entries_from(listing);
  sort_for_safetensors(tensors);
  auto framing = frame_safetensors(std::move(tensors), metadata);
  return SaveHandle(std::make_unique<FileSave>(path, std::move(framing), progress));
}

SaveHandle begin_shards(ProgressMeter& progress, const fs::path& index, const Listing& listing,
                        const Metadata& metadata, Bytes max_shard_size) {
  return SaveHandle(
      begin_sharded_save(index, entries_from(listing), metadata, max_shard_size, progress));
}

SaveHandle begin_zip(ProgressMeter& progress, const fs::path& path, const Listing& listing) {
  return SaveHandle(
      std::make_unique<FileSave>(path, frame_zip(entries_from(listing), "archive"), progress));
}

SaveHandle begin_step(ProgressMeter& progress, CheckpointFolder& folder, Step step,
                      const Listing& listing) {
  return SaveHandle(folder.save(step, entries_from(listing), progress));
}

SaveHandle begin_part(ProgressMeter& progress, const fs::path& path, const Listing& listing) {
  return SaveHandle(std::make_unique<PartSave>(path, entries_from(listing), progress));
}

SaveHandle begin_spill(ProgressMeter& progress, const fs::path& folder, const Listing& listing) {
  return SaveHandle(std::make_unique<Spill>(folder, entries_from(listing), progress));
}

struct StagedFileHandle : Closable<StagedFile> {
  /// Does not look for leftovers: it serves frequent small saves, perhaps into large folders.
  explicit StagedFileHandle(const fs::path& target)
      : Closable(std::make_unique<StagedFile>(target, Leftovers::keep)) {}

  void commit(bool sync) const {
    get().commit_without_sync();
    try {
      if (sync) sync_folder(folder_of(get().target()));
    } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): the file is in place
    }
  }
};

struct StagedFolderHandle : Closable<StagedFolder> {
  StagedFolderHandle(ProgressMeter& progress, const fs::path& target,
                     const std::optional<fs::path>& home)
      : Closable(std::make_unique<StagedFolder>(target, home, progress)) {}

  [[nodiscard]] nb::list commit(const std::vector<fs::path>& stale) const {
    return run_commit([&] { return get().commit(stale); });
  }
};

}  // namespace

void bind_saving(nb::module_& module) {
  nb::class_<SaveHandle>(module, "Save")
      .def("order", [](const SaveHandle& save) { return save.get().order(); })
      .def(
          "append",
          [](const SaveHandle& save, const View& piece, ElementType as) {
            save.get().append(piece, as);
          },
          ReleaseGil())
      .def("append_bytes", append_bytes)
      .def(
          "end_entry", [](const SaveHandle& save) { save.get().end_entry(); }, ReleaseGil())
      .def("commit",
           [](const SaveHandle& save) { return run_commit([&] { return save.get().commit(); }); })
      .def("close", &SaveHandle::close, ReleaseGil());

  nb::class_<StagedFileHandle>(module, "StagedFile")
      .def(nb::init<const fs::path&>(), ReleaseGil())
      .def("path", [](const StagedFileHandle& file) { return file.get().path(); })
      .def("commit", &StagedFileHandle::commit, nb::kw_only(), nb::arg("sync"), ReleaseGil())
      .def("close", &StagedFileHandle::close, ReleaseGil());

  nb::class_<StagedFolderHandle>(module, "StagedFolder")
      .def(nb::init<ProgressMeter&, const fs::path&, const std::optional<fs::path>&>(),
           nb::arg("progress"), nb::arg("target"), nb::arg("home").none(), ReleaseGil())
      .def("path", [](const StagedFolderHandle& folder) { return folder.get().path(); })
      .def("commit", &StagedFolderHandle::commit)
      .def("close", &StagedFolderHandle::close, ReleaseGil());

  nb::class_<CheckpointFolder>(module, "CheckpointFolder")
      .def(nb::init<fs::path, std::optional<std::size_t>>(), nb::arg("folder"),
           nb::arg("keep").none())
      .def("path_of", &CheckpointFolder::path_of)
      .def("steps", &CheckpointFolder::steps)
      .def("resumed_from", &CheckpointFolder::resumed_from);

  const nb::keep_alive<0, 1> keep_progress_alive;
  module.def("begin_safetensors", begin_safetensors, ReleaseGil(), keep_progress_alive);
  module.def("begin_shards", begin_shards, ReleaseGil(), keep_progress_alive);
  module.def("begin_zip", begin_zip, ReleaseGil(), keep_progress_alive);
  module.def("begin_part", begin_part, ReleaseGil(), keep_progress_alive);
  module.def("begin_spill", begin_spill, ReleaseGil(), keep_progress_alive);
  module.def("is_in_memory", is_in_memory);
  module.def("begin_step", begin_step, ReleaseGil(), keep_progress_alive, nb::keep_alive<0, 2>());
}

}  // namespace lowtide::bindings
