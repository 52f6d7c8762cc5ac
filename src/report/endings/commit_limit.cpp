#include "report/endings/endings.h"

// The sentences on Windows' commit limit.
namespace lowtide {
namespace {

constexpr Bytes min_page_file_growth = 256 * MiB;
constexpr const char* page_file_settings =
    "run `SystemPropertiesPerformance`, and under Advanced change the virtual memory";

void write_commit_use(TextBuilder& out, const CommitUse& commit) {
  out.evidence("Up to {} of the commit limit of {} was in use{}.", format_size(commit.charge),
               format_size(commit.limit),
               commit.job ? ", " + format_size(*commit.job) + " of it by the job" : "");
}

void write_page_file(TextBuilder& out, const CommitUse& commit, Bytes ram) {
  const bool could_grow = commit.max_limit - commit.limit >= min_page_file_growth;
  if (commit.limit <= ram && !could_grow) {
    out.evidence("There is no page file, so even memory that is never used must fit in RAM.");
    out.setting("Turn the page file on: {}.", page_file_settings);
    return;
  }
  const auto size = format_size(std::max<Bytes>(commit.limit - ram, 0));
  if (could_grow) {
    out.evidence("The page file had {}. It may grow by {}, but did not do so in time.", size,
                 format_size(commit.max_limit - commit.limit));
    out.setting("Give the page file a larger initial size: {}.", page_file_settings);
  } else {
    out.evidence("The page file had {}, and its settings or its drive let it grow no further.",
                 size);
    out.setting("Enlarge the page file, on a drive with room: {}.", page_file_settings);
  }
}

}  // namespace

void write(EndingWriter& out, const evidence::CommitExhausted& exhausted) {
  const auto& commit = out.explanation.commit;
  out.summary("Windows {}refused the job memory, since RAM and the page file were full.",
              out.explanation.confidence == Confidence::likely ? "probably " : "");
  if (!out.write_exception()) out.evidence("The job failed just then.");
  if (exhausted.requested)
    out.evidence("The request was for {}.", format_size(*exhausted.requested));
  if (commit) write_commit_use(out, *commit);
  if (commit && exhausted.requested > commit->max_limit) {
    out.remedy("That request alone is more than the limit can be, so check its size.");
    return;
  }
  if (commit && exhausted.ram) {
    write_page_file(out, *commit, *exhausted.ram);
  } else {
    out.setting("Enlarge the page file: {}.", page_file_settings);
  }
  if (commit && commit->job && *commit->job < commit->charge / 2) {
    out.setting("Or close other programs, which held most of it.");
  }
  out.setting("Fewer data loader workers would help too.");
  out.evidence(
      "Memory counts once it is allocated, used or not, and each worker loads torch anew.");
}

void write_commit_beside(EndingWriter& out, const CommitUse& commit) {
  write_commit_use(out, commit);
  out.evidence("So near that limit any allocation may fail, even one on the GPU.");
  out.setting("Enlarge the page file{}: {}.", out.text.remedy.empty() ? "" : " too",
              page_file_settings);
}

}  // namespace lowtide
