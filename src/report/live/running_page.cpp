#include "report/live/running_page.h"

#include <algorithm>

#include "report/render/render.h"
#include "report/run/run_report.h"

namespace lowtide {

std::string running_page(const RunSummary& summary, const Diagnosis& diagnosis,
                         const std::string& now, Seconds rewrite_interval) {
  constexpr Seconds min_reload_interval = 5;
  Document document = page_document(summary, diagnosis);
  document.reload_after = std::max(rewrite_interval, min_reload_interval);
  document.blocks.emplace(document.blocks.begin(),
                          Paragraph{"As of " + now + '.',
                                    "The job was running then. If that is long ago, `lowtide "
                                    "report` tells what became of it."});
  std::string page;
  render_html([&](std::string_view text) { page += text; }, document);
  return page;
}

}  // namespace lowtide
