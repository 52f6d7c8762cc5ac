#include <sstream>

#include "diagnose/cluster.h"
#include "recording/reader.h"
#include "report/html.h"
#include "report/json.h"
#include "report/markdown.h"
#include "report/text.h"
#include "target.h"

void lowtide::fuzzing::take(std::string_view input) {
  Account read(64);
  read_recording(file_with(input), [&](const Record& record) { read.add(record); });
  Cluster cluster;
  if (input.size() % 2 == 0) cluster.add(read, "twin");
  cluster.add(std::move(read), recording_file_name);
  const auto [account, verdict] = std::move(cluster).overview();

  require(text_report(account, verdict).find('\x1b') == std::string::npos);
  require(markdown_report(account, verdict).size() < 65'536);
  std::ostringstream json;
  write_json_report(json, account, verdict);
  write_html_report([](std::string_view) {}, account, verdict);
}
