#pragma once

#include <functional>
#include <string_view>

#include "monitor/diagnose/verdict.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

using TextSink = std::function<void(std::string_view)>;

/// One page that needs no other file. It is written in pieces, so the watcher never holds it whole.
void write_html_report(const TextSink& write, const RunSummary& summary, const Verdict& verdict);

}  // namespace lowtide
