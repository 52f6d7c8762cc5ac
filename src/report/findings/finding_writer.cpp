#include "report/findings/finding_writer.h"

#include <cmath>

#include "report/findings/phrases.h"

namespace lowtide {
namespace {

std::string format_census_time(const CensusTime& when) {
  return format_moment(when.epoch > 0 ? Place{"epoch", when.epoch} : Place{}, when.time, {});
}

const char* format_region(MemoryRegion region, bool in_training) {
  switch (region) {
    case MemoryRegion::trainer:
      return in_training ? "the trainer's anonymous memory" : "the main process's anonymous memory";
    case MemoryRegion::workers:
      return "the loader workers' anonymous memory";
    case MemoryRegion::shared:
      return "shared memory";
    case MemoryRegion::other:
      return "the anonymous memory of the job's other processes";
    case MemoryRegion::workers_and_shared:
      return "the loader workers and their queues";
    case MemoryRegion::gpu:
      break;
  }
  return "GPU memory";
}

/// Follows "RAM grows 1 GiB per epoch".
const char* name_region_plainly(const GrowthShare& growth) {
  if (growth.is_spread) return "";
  if (growth.region == MemoryRegion::other) return " in the job's helper processes";
  const bool is_in_workers =
      growth.region == MemoryRegion::workers || growth.region == MemoryRegion::workers_and_shared;
  return is_in_workers ? " in the data loader workers" : "";
}

/// ", and would reach the 2 GiB limit in about 5 min (3 more epochs)", or empty.
std::string format_forecast(const GrowthShare& growth) {
  if (!growth.forecast) return {};
  const Forecast& forecast = *growth.forecast;
  auto end =
      forecast.limit ? "reach the " + format_size(*forecast.limit) + " limit" : "reach the limit";
  if (forecast.throttles) end += ", where the job slows to a crawl,";
  if (growth.region == MemoryRegion::gpu) end = "fill the card";
  return fmt::format(
      ", and would {} in about {}{}", end, format_duration(forecast.time_left),
      growth.window.by_epoch ? fmt::format(" ({:.0f} more epochs)", forecast.epochs_left) : "");
}

void write_growth(FindingWriter& out, const GrowthShare& growth) {
  out.summary("{} use grows {}{}{}.", out.memory,
              out.format_rate(growth.total_rate.value_or(growth.rate)), name_region_plainly(growth),
              format_forecast(growth));
  std::string region = format_region(growth.region, out.finding.in_training);
  if (growth.is_spread) region = "memory grows in several places, most in " + region + ", which";
  out.evidence("{} went from {} to {} over {}, with noise of {}.", capitalized(region),
               format_size(growth.first_level), format_size(growth.last_level),
               format_window(growth.window), format_rounded_size(growth.noise));
  if (growth.total_rate) {
    out.evidence("This cause accounts for {}, and for {} in the whole run.",
                 out.format_rate(growth.rate), out.size);
  } else if (out.finding.bytes > growth.bytes + (growth.bytes / 10)) {
    out.evidence("With what was added before that, this comes to {}.", out.size);
  }
}

}  // namespace

FindingWriter::FindingWriter(const Finding& found)
    : finding(found),
      size(format_size(found.bytes)),
      memory(found.on_gpu ? "GPU memory" : "RAM"),
      holder(found.seen ? found.seen->holder : Holder{}),
      when(found.seen ? format_census_time(found.seen->when) : "") {}

void FindingWriter::write_opening() {
  text.saving =
      fmt::format("{} of {}{}.", size, memory, finding.growth ? " in a run of this length" : "");
  if (finding.growth) write_growth(*this, *finding.growth);
  if (const auto& growth = finding.census_growth) {
    summary("{} use grew by {}{}.", memory, size,
            growth->has_levelled_off ? ", and then no further" : "");
    evidence("That was between a census {} and one {}.", format_census_time(growth->from),
             format_census_time(growth->to));
  }
}

void FindingWriter::write_closing() {
  if (holder.max_items && holder.items > 0) {
    const double parts =
        static_cast<double>(*holder.max_items) / static_cast<double>(holder.items.value_or(1));
    const auto full = format_rounded_size(parts * static_cast<double>(total_bytes(holder)));
    summary("It stops at {}{}.", format_count(*holder.max_items, "item"),
            holder.graphs > 0 ? "" : ", or about " + full);
  }
  if (const auto& below = finding.below_training) {
    evidence("It peaks at {}, below the {} of training itself.", format_size(below->peak),
             format_size(below->training_peak));
  }
  if (const auto& growth = finding.single_rank) {
    summary("Of ranks {} {} {}, only rank {} grows so.", growth->first_rank,
            growth->rank_count == 2 ? "and" : "to", growth->last_rank, growth->rank);
    evidence("Rank {} grows {}, and the others at most {}.", growth->rank,
             format_rate(growth->rate), format_rate(growth->max_other_rate));
  }
  if (finding.attempt) evidence("That was in attempt {}.", *finding.attempt);
  if (const auto& spread = finding.node_spread) {
    if (spread->others.empty()) {
      evidence("No other node shows it.");
    } else {
      evidence("That is on node {}; it shows on {} too.", spread->node,
               format_numbers("node", spread->others));
    }
  }
}

void FindingWriter::blame_holder(std::string_view predicate) {
  if (finding.seen) summary("{} {}.", capitalized(name_plainly(holder)), predicate);
}

void FindingWriter::saves_at_most() {
  text.saving = fmt::format("Up to {} of {}.", size, memory);
}

void FindingWriter::offer_fix(std::string_view predicate) {
  if (!finding.ran_with_fix) setting("`lowtide run --fix` {}.", predicate);
}

std::string FindingWriter::format_rate(double rate) const {
  if (finding.growth && finding.growth->window.by_epoch) {
    return format_rounded_size(rate) + " per epoch";
  }
  if (std::abs(rate) >= MiB) return format_rounded_size(rate) + " per second";
  return format_rounded_size(rate * 3600) + " per hour";
}

std::optional<std::string> describe_difference(const Rank& rank) {
  using enum RankDifference::Kind;
  if (!rank.difference) return std::nullopt;
  const auto& [kind, bytes, median, cause] = *rank.difference;
  if (kind == own_problem) {
    return fmt::format("Rank {} has a problem of its own: {}.", rank.number, name_of(cause));
  }
  return fmt::format("Rank {} holds {} {}, where the median rank holds {}.", rank.number,
                     format_size(bytes), kind == more_ram ? "with its workers" : "on the GPU",
                     format_size(median));
}

}  // namespace lowtide
