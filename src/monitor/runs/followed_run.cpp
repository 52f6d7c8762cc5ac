#include "monitor/runs/followed_run.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "monitor/recording/recorder.h"
#include "monitor/runs/run_folder.h"

namespace lowtide {
namespace {

void raise_phase_peak(std::map<std::string, Bytes>& peaks, const Place& place, Bytes bytes) {
  constexpr std::size_t max_phases = 64;
  const auto phase = place.phase.value_or("");
  if (bytes <= 0 || (peaks.size() >= max_phases && !peaks.contains(phase))) return;
  peaks[phase] = std::max(peaks[phase], bytes);
}

/// A watcher creates its recording a moment before it locks the file.
bool is_just_created(const fs::path& recording) {
  std::error_code error;
  const auto age = fs::file_time_type::clock::now() - fs::last_write_time(recording, error);
  return !error && std::chrono::abs(age) < std::chrono::seconds(5);
}

}  // namespace

void FollowedNode::update() {
  if (has_ended_) return;
  try {
    read_new_records();
  } catch (const Error&) {
    failure_ = std::current_exception();
    has_ended_ = true;
  }
}

void FollowedNode::read_new_records() {
  if (!reader_) reader_.emplace(recording_);
  reader_->read_new_lines([this](const Record& record) { add(record); });
  RunSummary& summary = history.summary;
  Outcome& outcome = summary.ending.outcome;
  const bool has_ending = outcome != Outcome::lost;
  const bool has_watcher =
      reader_->state().live ||
      (reader_->has_header() ? may_be_written_elsewhere(summary.header, recording_)
                             : is_just_created(recording_));
  // Only a rescued job can be restarted.
  has_ended_ = !has_watcher || (has_ending && outcome != Outcome::rescued);
  if (!std::exchange(has_news_, false)) return;
  since_news_ = Stopwatch::wall();
  if (has_ending) {
    outlook = {};
    return;
  }
  outcome = Outcome::running;
  outlook = Outlook::of(summary, diagnose_last_attempt(summary).findings);
  outcome = Outcome::lost;
}

void FollowedNode::add(const Record& record) {
  history.add(record);
  has_news_ = true;
  if (std::holds_alternative<Header>(record)) {
    ram_peaks.clear();
    gpu_peaks.clear();
  } else if (const auto* sample = std::get_if<Sample>(&record)) {
    raise_phase_peak(ram_peaks, sample->peak_place.value_or(sample->place), sample->peak);
    raise_phase_peak(ram_peaks, sample->place, sample->usage.total());
    raise_phase_peak(gpu_peaks, sample->place, sample->gpu.value_or(0));
  }
}

std::optional<Seconds> FollowedNode::silence() const {
  const Seconds usual = Recorder::max_sample_interval(history.summary.duration());
  const Seconds waited = since_news_.elapsed();
  return waited > (2 * usual) + 3 ? std::optional(waited) : std::nullopt;
}

RunHistory FollowedNode::finish(const OnReadProblem& on_problem) {
  if (!reader_ || failure_) std::rethrow_exception(failure_);
  reader_->read_last_line([this](const Record& record) { add(record); });
  complete_summary(history.summary, reader_->state(), recording_, on_problem);
  return std::move(history);
}

bool FollowedRun::update() {
  for (const fs::path& recording : recordings_in(run_)) {
    if (std::ranges::count(nodes_, recording, &FollowedNode::recording) > 0) continue;
    nodes_.emplace_back(recording,
                        nodes_.empty() ? "" : recording.parent_path().filename().string());
  }
  if (nodes_.empty()) nodes_.emplace_back(run_, "");
  for (FollowedNode& node : nodes_) node.update();
  return !std::ranges::all_of(nodes_, &FollowedNode::has_ended);
}

RecordedRun FollowedRun::finish(const OnReadProblem& on_problem) {
  std::vector<fs::path> recordings(nodes_.size());
  std::ranges::transform(nodes_, recordings.begin(), &FollowedNode::recording);
  const auto read_node = [&](const fs::path& recording) {
    return std::ranges::find(nodes_, recording, &FollowedNode::recording)->finish(on_problem);
  };
  return RecordedRun::of(run_, recordings, read_node, on_problem);
}

}  // namespace lowtide
