#include "report/report.h"

#include "report/fit/fit_report.h"
#include "report/render/render.h"
#include "report/run/run_report.h"
#include "report/run_json.h"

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

std::string fit_report(Format format, const fit::Answer& answer) {
  Diagnosis diagnosis = diagnose(answer.run.history);
  // The host's memory in a simulated run is not that of a real one.
  std::erase_if(diagnosis.findings, [](const Finding& finding) { return !finding.on_gpu; });
  Document document = fit_document(answer, diagnosis, /*in_full=*/format != Format::text);
  if (format == Format::text) return render_text(document);
  if (format == Format::markdown) return render_markdown(document);
  std::string text;
  const auto write = [&](std::string_view piece) { text += piece; };
  if (format == Format::json) {
    write_fit_json(write, answer, diagnosis);
    return text;
  }
  document.add(Chart{[&](const TextSink& sink) {
    write_chart_data(sink, answer.run.history.summary, diagnosis);
  }});
  render_html(write, document);
  return text;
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
