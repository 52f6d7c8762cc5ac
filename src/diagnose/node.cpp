#include "diagnose/node.h"

namespace lowtide {

Node Node::of(const Account& account) {
  return {.recording = recording_file_name,
          .header = account.header,
          .last = Attempt::of(account),
          .attempts = account.earlier.size() + 1,
          .limit = account.limit,
          .gpus = account.gpus,
          .explanation = explain_ending(account)};
}

}  // namespace lowtide
