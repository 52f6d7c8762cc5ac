#include "report/json_finding.h"

namespace lowtide::json {

Json describe_finding(const Finding& finding) {
  return {{"cause", finding.cause},
          {"severity", name_of(finding.severity)},
          {"confidence", name_of(finding.confidence)},
          {"bytes", finding.bytes},
          {"bytes_per_epoch", or_null(finding.bytes_per_epoch)},
          {"bytes_per_second", or_null(finding.bytes_per_second)},
          {"seconds_to_limit", finding.time_to_limit ? seconds(*finding.time_to_limit) : Json()},
          {"rank", or_null(finding.rank)},
          {"node", or_null(finding.node)},
          {"attempt", or_null(finding.attempt)},
          {"holder", or_null(finding.holder)},
          {"summary", finding.summary},
          {"evidence", finding.evidence},
          {"remedy", finding.remedy}};
}

}  // namespace lowtide::json
