#include "report/ranks.h"

#include <fmt/format.h>

#include <numeric>

#include "report/prose.h"
#include "report/tabulator.h"
#include "report/wording.h"

namespace lowtide {
namespace {

constexpr std::size_t most_sentences = 4;

/// The places of at most `most` of `count` items, in order, of which the notable are kept first.
std::vector<std::size_t> chosen(std::size_t count, std::size_t most,
                                const std::function<bool(std::size_t)>& is_notable) {
  std::vector<std::size_t> places(count > 1 ? count : 0);
  std::iota(places.begin(), places.end(), 0);
  std::ranges::sort(places, {}, [&](std::size_t at) { return std::pair(!is_notable(at), at); });
  places.resize(std::min(places.size(), most));
  std::ranges::sort(places);
  return places;
}

/// "2-3"
std::string ranks_on(const Verdict& verdict, std::size_t node) {
  std::vector<std::int64_t> numbers;
  for (const Rank& rank : verdict.ranks) {
    if (rank.node == node) numbers.push_back(rank.number);
  }
  if (numbers.empty()) return "-";
  if (numbers.size() == 1) return std::to_string(numbers.front());
  return fmt::format("{}-{}", numbers.front(), numbers.back());
}

void add_sentences(Passage& passage, const std::vector<std::string>& sentences) {
  for (std::size_t at = 0; at < std::min(sentences.size(), most_sentences); ++at) {
    passage.paragraphs.push_back(sentences[at]);
  }
  if (sentences.size() <= most_sentences) return;
  passage.paragraphs.push_back(note_on_left_out(sentences.size() - most_sentences));
}

Passage passage_on_nodes(const std::vector<Node>& nodes) {
  Passage passage{.title = "Several nodes"};
  std::vector<std::string> endings;
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (nodes[at].is_shown) {
      passage.paragraphs.push_back(
          fmt::format("The findings and ranks are those of all {} nodes. The rest is of node {}, "
                      "which came nearest its limit.",
                      nodes.size(), at));
    } else if (const auto& why = nodes[at].explanation) {
      endings.push_back(fmt::format("Node {} ({}): {}", at, why->cause, why->summary));
    }
  }
  add_sentences(passage, endings);
  return passage;
}

}  // namespace

Table rank_table(const Verdict& verdict, std::size_t most_rows) {
  std::vector<Rank> ranks;
  const auto differs = [&](std::size_t at) { return verdict.ranks[at].difference.has_value(); };
  for (const auto at : chosen(verdict.ranks.size(), most_rows, differs)) {
    ranks.push_back(verdict.ranks[at]);
  }
  auto caption =
      "MiB of each rank, late in training" + how_many(ranks.size(), std::ssize(verdict.ranks));
  if (std::ranges::any_of(ranks, [](const Rank& rank) { return rank.difference.has_value(); })) {
    caption += " (! differs)";
  }
  Tabulator<Rank> out{ranks, {"Ranks", caption}};
  out.add("rank", [](const Rank& rank) {
    return fmt::format("{}{}", rank.difference ? "!" : "", rank.number);
  });
  if (!verdict.nodes.empty()) {
    out.add("node", [](const Rank& rank) { return std::to_string(rank.node); });
  }
  out.add_size("trainer", [](const Rank& rank) { return rank.level.usage.trainer; });
  out.add("worker count", [](const Rank& rank) { return std::to_string(rank.level.worker_count); });
  out.add_size("workers", [](const Rank& rank) { return rank.level.usage.workers; });
  out.add_size("shared", [](const Rank& rank) { return rank.level.usage.shared; });
  out.add_size("total", [](const Rank& rank) { return rank.level.usage.total(); });
  out.add_size("rise", &Rank::rise, -max_bytes);
  out.add_size("GPU", [](const Rank& rank) { return rank.level.gpu; }, MiB);
  return std::move(out.table);
}

Table node_table(const Verdict& verdict, std::size_t most_rows, bool with_paths) {
  const auto& nodes = verdict.nodes;
  const auto places = chosen(nodes.size(), most_rows, [&](std::size_t at) {
    return nodes[at].is_shown || nodes[at].explanation;
  });
  Tabulator<std::size_t> out{
      places, {"Nodes", "MiB on each node" + how_many(places.size(), std::ssize(nodes))}};
  out.add("node", [](std::size_t at) { return std::to_string(at); });
  out.add("ranks", [&](std::size_t at) { return ranks_on(verdict, at); });
  out.add_size("peak", [&](std::size_t at) { return nodes[at].last.peak; });
  out.add_size("limit", [&](std::size_t at) {
    const auto& limit = nodes[at].limit;
    return limit ? std::optional(limit->bytes) : std::nullopt;
  });
  out.add(
      "outcome", [&](std::size_t at) { return wording::brief_outcome(nodes[at].last.ending); },
      Table::Kind::words);
  if (with_paths) {
    out.add("recording", [&](std::size_t at) { return nodes[at].recording; }, Table::Kind::name);
  }
  return std::move(out.table);
}

std::vector<Passage> passages_on_ranks(const Verdict& verdict) {
  std::vector<Passage> passages;
  if (!verdict.nodes.empty()) passages.push_back(passage_on_nodes(verdict.nodes));
  std::vector<std::string> differences;
  for (const Rank& rank : verdict.ranks) {
    if (rank.difference) differences.push_back(*rank.difference);
  }
  if (differences.empty()) return passages;
  const char* title = differences.size() == 1 ? "A rank that differs" : "Ranks that differ";
  add_sentences(passages.emplace_back(Passage{.title = title}), differences);
  return passages;
}

}  // namespace lowtide
