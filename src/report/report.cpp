#include "report/report.h"

#include "report/render/render.h"
#include "report/run/run_report.h"

namespace lowtide {

void write_report(const TextSink& write, Format format, const RunSummary& summary,
                  const Diagnosis& diagnosis) {
  switch (format) {
    case Format::text:
      write(render_text(terminal_document(summary, diagnosis, /*with_notices=*/true)));
      break;
    case Format::json:
      write_run_json(write, summary, diagnosis);
      break;
    case Format::markdown:
      write(render_markdown(issue_document(summary, diagnosis)));
      break;
    case Format::html:
      render_html(write, page_document(summary, diagnosis));
      break;
  }
}

std::string closing_report(const RunSummary& summary, const Diagnosis& diagnosis) {
  return render_text(terminal_document(summary, diagnosis, /*with_notices=*/false));
}

std::string comparison_report(Format format, const ComparedRun& before, const ComparedRun& after) {
  if (format == Format::json) return comparison_json(before, after);
  const Document document = comparison_document(before, after);
  return format == Format::markdown ? render_markdown(document) : render_text(document);
}

std::string experiment_report(Format format, const FinishedExperiment& finished) {
  if (format == Format::json) return experiment_json(finished);
  const Document document = experiment_document(finished);
  return format == Format::markdown ? render_markdown(document) : render_text(document);
}

}  // namespace lowtide
