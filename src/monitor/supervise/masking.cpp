#include "monitor/supervise/masking.h"

#include "monitor/recording/secrets.h"

namespace lowtide {
namespace {

void mask(std::string& text) {
  text = mask_secrets(text);
}

void mask(std::optional<std::string>& text) {
  if (text) mask(*text);
}

void mask(std::vector<Holder>& holders) {
  for (Holder& holder : holders) {
    mask(holder.path);
    mask(holder.line);
  }
}

}  // namespace

void mask_secrets_in(ProbeMessage& message) {
  mask(message.path);
  mask(message.fault);
  mask(message.notice);
  for (Fix& fix : message.fixes) mask(fix.detail);
  if (message.rescue) mask(message.rescue->fault);
  if (auto& failure = message.failure) {
    mask(failure->message);
    mask(failure->line);
    for (auto& cause : failure->causes) mask(cause);
    mask(failure->holders);
  }
  if (auto& census = message.census) {
    mask(census->fault);
    mask(census->line);
    mask(census->holders);
  }
}

}  // namespace lowtide
