#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

#include "report/findings/phrases.h"
#include "report/gpu/gpu_report.h"

// The bar and the tables of a device.
namespace lowtide {
namespace {

constexpr std::size_t max_owner_changes = 6;

constexpr std::array<std::pair<OwnerKind, char>, 7> kind_symbols{{{OwnerKind::weights, 'W'},
                                                                  {OwnerKind::gradients, 'G'},
                                                                  {OwnerKind::optimizer, 'O'},
                                                                  {OwnerKind::activations, 'A'},
                                                                  {OwnerKind::kept, 'K'},
                                                                  {OwnerKind::temporary, 'T'},
                                                                  {OwnerKind::unattributed, '?'}}};

/// "an OOM in validation"
std::string name_moment(const GpuMemory& memory) {
  return fmt::format("{} {}", memory.is_oom() ? "an OOM" : "the peak", describe_work(memory));
}

std::string signed_size(Bytes change) {
  return (change > 0 ? "+" : "") + format_size(change);
}

const char* format_fit(std::optional<bool> fits) {
  if (!fits) return "perhaps";
  return *fits ? "yes" : "no";
}

}  // namespace

std::string_view describe_work(const GpuMemory& memory) {
  const GpuAccount& account = memory.account;
  if (account.stage == GpuStage::loading) return "as a model moved to it";
  switch (memory.work) {
    case GpuMemory::Work::validation:
      return "in validation";
    case GpuMemory::Work::save:
      return "in a save";
    case GpuMemory::Work::load:
      return "in a load";
    case GpuMemory::Work::other:
      if (account.phase == "set-up") return "in the set-up";
      if (account.steps > 0) return "outside training";
      return account.stage == GpuStage::forward ? "in a forward pass" : "during the run";
    case GpuMemory::Work::training:
      break;
  }
  if (account.stage == GpuStage::forward) return "in a forward pass";
  if (account.stage == GpuStage::backward) return "in a backward pass";
  return account.stage == GpuStage::optimizer ? "in the optimizer's step" : "in training";
}

std::string describe_need(const GpuMemory& memory, Bytes bytes) {
  const auto basis = memory.needs.basis;
  if (basis == GpuNeeds::Basis::whole) return format_size(bytes);
  return (basis == GpuNeeds::Basis::partial ? "at least " : "about ") + format_size(bytes);
}

StackedBar card_bar(const GpuMemory& memory) {
  const GpuAccount& account = memory.account;
  StackedBar bar{.caption =
                     fmt::format("{} ({}) at {}", account.device,
                                 account.capacity ? format_size(*account.capacity) : "unknown size",
                                 name_moment(memory))};
  if (account.allowed)
    bar.caption += fmt::format(", with {} allowed", format_size(*account.allowed));
  if (account.incomplete) bar.caption += "; the search for owners ran out of time";
  const Bytes least = account.reserved / 2000;  // anything smaller would only lengthen the legend
  const auto add = [&](std::string_view label, char symbol, std::optional<Bytes> bytes) {
    if (bytes > least) bar.parts.push_back({std::string(label), symbol, *bytes});
  };
  for (const auto& [kind, symbol] : kind_symbols)
    add(name_of(kind), symbol, bytes_of(account, kind));
  add("fragmented", '~', account.fragmented);
  add("cached", '-', memory.cached());
  add("context", 'C', account.context);
  add("other processes", 'P', memory.other_processes());
  if (!account.context) add("context and other processes", 'C', account.outside);
  add("free", '.', memory.free());
  return bar;
}

Table owner_table(const GpuMemory& memory, std::size_t max_rows) {
  const GpuAccount& account = memory.account;
  Table table{"Owners on the GPU",
              fmt::format("The largest owners of the {} that were allocated",
                          format_size(account.allocated)),
              {{"kind", TextStyle::plain},
               {"size"},
               {"holder", TextStyle::code},
               {"line", TextStyle::code}}};
  for (const GpuOwner& owner : account.owners | std::views::take(max_rows)) {
    table.add_row({std::string(name_of(owner.kind)), format_size(owner.bytes),
                   owner.holder.value_or(""), owner.line.value_or("")});
  }
  return table;
}

Table option_table(const GpuMemory& memory) {
  Table table{
      memory.is_oom() ? "What would fit" : "What would save GPU memory",
      fmt::format("The work needs {}, and has room for {}. Each change is taken alone",
                  describe_need(memory, memory.needs.peak()), size_or_unknown(memory.room())),
      {{"change", TextStyle::plain},
       {"saves"},
       {"fits", TextStyle::plain},
       {"how", TextStyle::prose}}};
  for (const GpuOption& option : memory.options) {
    table.add_row({std::string(name_of(option.change)), format_size(option.saves),
                   format_fit(memory.fits_with(option)), how_to(option, memory)});
  }
  if (!memory.is_oom()) table.columns.erase(table.columns.begin() + 2);
  return table;
}

Table gpu_peak_table(const GpuHistory& history, std::size_t max_rows) {
  Table table{
      "GPU peaks",
      "The highest figures of torch's allocator in each phase",
      {{"device", TextStyle::code}, {"phase", TextStyle::code}, {"allocated"}, {"reserved"}}};
  for (const GpuPeak& peak : history.phase_peaks() | std::views::take(max_rows)) {
    table.add_row({peak.device, peak.phase.value_or("-"), format_size(peak.allocated),
                   format_size(peak.reserved)});
  }
  return table;
}

Table gpu_difference_table(const GpuMemory& before, const GpuMemory& after) {
  Table table{
      "The GPU by owner",
      fmt::format("GPU, from {} to {}", name_moment(before), name_moment(after)),
      {{"kind", TextStyle::plain}, {"holder", TextStyle::code}, {"before"}, {"after"}, {"change"}}};
  const auto add = [&](const OwnerChange& one, const std::string& holder) {
    table.add_row({std::string(name_of(one.kind)), holder, format_size(one.before),
                   format_size(one.after), signed_size(one.change())});
  };
  const auto difference = GpuDifference::of(before, after);
  for (const OwnerChange& kind : difference.kinds) {
    add(kind, "(all)");
    for (const OwnerChange& owner : difference.owners | std::views::take(max_owner_changes)) {
      if (owner.kind == kind.kind && owner.holder) add(owner, *owner.holder);
    }
  }
  return table;
}

std::string describe_gpu_difference(const GpuMemory& before, const GpuMemory& after) {
  const auto kinds = GpuDifference::of(before, after).kinds;
  const Bytes least = std::max(before.account.allocated, after.account.allocated) / 50;
  if (kinds.empty() || std::abs(kinds.front().change()) <= least) return {};
  return fmt::format("`{}` on the GPU went from {} to {}", name_of(kinds.front().kind),
                     format_size(kinds.front().before), format_size(kinds.front().after));
}

}  // namespace lowtide
