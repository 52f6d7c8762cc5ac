#include "diagnose/verdict.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "diagnose/causes/causes.h"

namespace lowtide {
namespace {

// A detector leaves alone the growth and the holders that an earlier one has claimed, so those
// with the most specific evidence come first.
constexpr std::array detectors{
    find_worker_pileup,
    find_retained_batches,
    find_loader_queue,
    find_worker_copy_on_write,
    find_worker_growth,
    find_gpu_growth,
    find_retained_objects,
    find_uncollected_cycles,
    find_retained_graph,
    find_native_growth,
    find_heap_fragmentation,
    find_gpu_fragmentation,
    find_duplicate_weights,
    find_save_spike,
    find_load_spike,
    find_validation_spike,
    find_lasting_duplicate_weights,
    find_idle_weights,
    find_file_cache,
    find_unexplained_growth,
};

}  // namespace

bool Verdict::has_problem() const {
  return !findings.empty() && findings.front().severity == Severity::problem;
}

Verdict diagnose(const Account& account) {
  Verdict verdict{.window = Window::of(account)};
  Case found(account, verdict.window);
  for (const auto detect : detectors) detect(found);
  verdict.findings = std::move(found.findings);
  std::ranges::sort(verdict.findings, {}, [](const Finding& finding) {
    return std::tuple(finding.severity, finding.cause == "file-cache", -finding.bytes);
  });
  return verdict;
}

}  // namespace lowtide
