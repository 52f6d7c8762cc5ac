#include "monitor/diagnose/node.h"

namespace lowtide {

Node Node::of(const RunSummary& summary) {
  return {.recording = recording_file_name,
          .header = summary.header,
          .last = Attempt::of(summary),
          .attempts = summary.earlier.size() + 1,
          .limit = summary.limit,
          .gpus = summary.gpus,
          .explanation = explain_ending(summary)};
}

}  // namespace lowtide
