#include <fmt/ranges.h>

#include <algorithm>

#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"

// The sentences on what a job was doing as it ran out of RAM.
namespace lowtide {
namespace {

/// Follows "while". Empty if it is unknown.
std::string_view describe(Activity activity) {
  switch (activity) {
    case Activity::importing:
      return "importing a library";
    case Activity::model:
      return "building a model";
    case Activity::load:
      return "loading a checkpoint";
    case Activity::save:
      return "saving";
    case Activity::cast:
      return "converting data to another type or device";
    case Activity::copy:
      return "making a copy";
    case Activity::concatenation:
      return "concatenating";
    case Activity::data:
      return "reading data";
    case Activity::array:
      return "making a tensor or an array";
    case Activity::forward:
      return "running a model";
    case Activity::backward:
      return "computing gradients";
    case Activity::optimizer:
      return "running the optimizer";
    case Activity::unknown:
      break;
  }
  return {};
}

std::string_view remedy_for(const LastClimb& climb) {
  switch (climb.activity) {
    case Activity::importing:
      return "The libraries alone need more than the job is given. Give it more memory.";
    case Activity::model:
      if (climb.steps > 0) {
        return "If the job already has those weights, pass it those models rather than build "
               "or load them again. Otherwise, free what is no longer needed first.";
      }
      return "Free the models that are no longer needed first. Build this one in the dtype that "
             "it is used in or, if a checkpoint will fill it, under `torch.device(\"meta\")`.";
    case Activity::load:
      return "`lowtide.load(path, into=model)` reads a checkpoint with no second copy, and "
             "`torch.load(path, mmap=True)` leaves it in the file.";
    case Activity::save:
      return "Save the live `state_dict()` straight to a file; `lowtide.save` makes no copy.";
    case Activity::cast:
      return "The old and the new form are in memory together. Make or load the data in the form "
             "that it is used in, or convert it a piece at a time.";
    case Activity::copy:
      return "Use the original if nothing changes it, or copy a piece at a time.";
    case Activity::concatenation:
      return "The parts and the whole are in memory together. Write each part into one array that "
             "is allocated beforehand, or to a file.";
    case Activity::data:
      return "Read the data a piece at a time, or map the file.";
    case Activity::forward:
    case Activity::backward:
      if (climb.steps > 0 || climb.activity == Activity::backward) {
        return "Lower the batch size, the length or the resolution, or turn on gradient "
               "checkpointing.";
      }
      return "Pass the model fewer or shorter inputs at a time. If no gradients are needed, run it "
             "under `torch.no_grad()`.";
    case Activity::optimizer:
      return "The gradients and the optimizer's state are each as large as the trained weights, or "
             "larger. Train fewer weights, as LoRA does, or use a smaller optimizer, such as "
             "Adafactor.";
    case Activity::array:
    case Activity::unknown:
      break;
  }
  if (!climb.location) return need_less;
  return "Check the size of what that line makes, and make it a piece at a time.";
}

/// A library's private functions and decorators tell the user nothing.
bool is_worth_showing(const StackFrame& frame) {
  const std::string function = frame.function.value_or("");
  const auto name = function.substr(function.rfind('.') + 1);
  const bool is_private = name.starts_with('_') && name != "__init__";
  return !frame.library || (!is_private && function.find('<') == std::string::npos);
}

std::string describe(const StackFrame& frame) {
  if (frame.library) {
    return fmt::format("{}'s `{}`", frame.library->substr(0, frame.library->find('.')),
                       frame.function.value_or(*frame.library));
  }
  return fmt::format("`{}`{}", frame.line.substr(frame.line.rfind('/') + 1),
                     frame.function ? fmt::format(" in `{}`", *frame.function) : "");
}

}  // namespace

void write(FindingWriter& out, const evidence::FatalSpike& /*spike*/) {
  const LastClimb climb = out.finding.last_climb.value_or(LastClimb{});
  const auto activity = describe(climb.activity);
  const auto during = activity.empty() ? "" : fmt::format(" while {}", activity);
  if (climb.was_refused) {
    out.summary("A request for {} was refused{}.",
                climb.refused ? format_size(*climb.refused) + " of RAM" : "more RAM", during);
  } else {
    out.summary("{} took {} more RAM{}, on top of {}.",
                climb.location ? "One line" : "The job suddenly", out.size, during,
                format_size(climb.level_before));
  }
  out.saves_unknown();
  out.remedy("{}", remedy_for(climb));
}

void write_last_climb(FindingWriter& out, const LastClimb& climb) {
  const auto activity = describe(climb.activity);
  if (!activity.empty()) out.evidence("Memory ran out while {}.", activity);
  std::vector<std::string> calls;
  for (const StackFrame& frame : climb.stack) {
    if (is_worth_showing(frame) || climb.stack.size() == 1) calls.push_back(describe(frame));
    if (frame.call) calls.push_back('`' + *frame.call + '`');
  }
  calls.erase(std::ranges::unique(calls).begin(), calls.end());  // of a function that calls itself
  if (!calls.empty()) out.evidence("Its stack, outermost first: {}.", fmt::join(calls, " > "));

  std::vector<std::string> holders;
  holders.reserve(climb.holders.size());
  for (const Holder& holder : climb.holders) {
    holders.push_back(fmt::format(
        "{} ({})",
        holder.path ? '`' + *holder.path + '`' : "an unnamed " + holder.kind.value_or("object"),
        format_size(holder.bytes + holder.shared)));
  }
  if (holders.empty()) return;
  out.evidence("The largest holders, {} into the run: {}.", format_duration(climb.census_time),
               fmt::join(holders, ", "));
}

}  // namespace lowtide
