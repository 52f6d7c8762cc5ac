#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/pid.h"
#include "checkpoint/formats/archive.h"
#include "checkpoint/store/claim.h"

/// Tells a job's own checkpoints from another job's. A job is a chain of attempts, each of which
/// resumed from an earlier one, and has the name of the attempt that first saved in the folder.
namespace lowtide {

using Step = std::int64_t;

/// The name of the checkpoint's record that holds its Origin.
inline constexpr std::string_view origin_record = "job";

/// Who wrote a checkpoint.
struct Origin {
  std::string job = "unnamed";  // for a checkpoint without the record
  std::optional<WriterId> writer;
  std::string save;  // differs between two saves of one step

  /// Throws CorruptError. `other_names` gets the job's names in its other folders.
  static Origin of(const Archive& archive, std::vector<std::string>* other_names = nullptr);
};

enum class Owner : std::uint8_t {
  this_job,
  abandoned,  // this job's, from before it went back to an earlier step
  bystander,  // another job's, which was already there when this job resumed
  rival,      // another job's, or written since by another attempt of this job
};

/// One process's view of the job that it runs in one folder.
class FolderJob {
 public:
  /// The steps that a folder holds. One whose origin is not known has none.
  using Steps = std::map<Step, std::optional<Origin>>;

  /// A new job, which owns nothing.
  FolderJob();

  [[nodiscard]] WriterId writer() const { return writer_; }

  /// Whether it has neither resumed nor saved, so that `recognise` may still apply.
  [[nodiscard]] bool is_new() const { return is_new_; }

  /// Becomes a new job. After this or `resume`, a forked child no longer belongs to its parent's
  /// job.
  void start_afresh();

  /// Continues the job `name` from `step`. `steps` needs the origins from `step` on.
  void resume(Step step, Steps steps, const std::string& name,
              const std::vector<std::string>& other_names);

  /// Takes over `steps` if `newest` is by a job that this process has resumed in another folder,
  /// as when it saves its best checkpoints apart.
  void recognise(const Origin& newest, Steps steps);

  /// A damaged checkpoint may have no origin.
  [[nodiscard]] Owner owner_of(Step step, const std::optional<Origin>& origin) const;

  /// The text of the record for a new checkpoint.
  std::string next_record();

 private:
  Pid pid_;
  WriterId writer_;
  std::string name_;
  Steps inherited_;
  std::optional<Step> resumed_;
  bool is_new_ = true;
};

}  // namespace lowtide
