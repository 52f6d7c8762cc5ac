#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"

// The sentences on peaks inside the job's work: a large input, and a backlog.
namespace lowtide {
namespace {

std::string_view describe_items(const std::string& kind) {
  if (kind == "executor" || kind == "pool") return "task";
  return kind == "executor_map" || kind == "pool_imap" ? "result" : "item";
}

std::string_view advise_on_queue(const std::string& kind) {
  if (kind == "executor") {
    return "Keep the futures in a `deque`, and call `popleft().result()` before a `submit` once a "
           "few are pending.";
  }
  if (kind == "pool") {
    return "Keep the `AsyncResult`s in a `deque`, and call `popleft().get()` before the next call "
           "once a few are pending.";
  }
  if (kind == "executor_map" || kind == "pool_imap") {
    return "The workers run ahead with no limit. Hand them the inputs a dozen or two at a time, "
           "and use up each slice's results before starting the next.";
  }
  if (kind == "threads") return "`join()` the previous thread before starting the next.";
  if (kind == "asyncio") return "Give the queue a small `maxsize`, and `await queue.put(...)`.";
  if (kind == "deque") {
    return "Use a `queue.Queue` with a small `maxsize`, whose `put` waits for the consumer. A "
           "deque's `maxlen` would drop items.";
  }
  return "Use a `Queue` with a small `maxsize`, and a plain `put`, which then waits for the "
         "consumer.";
}

}  // namespace

void write(FindingWriter& out, const evidence::StepSpike& spike) {
  const LargeInput& input = spike.input;
  out.summary("{} {} had {} of {}, where {} is usual.", input.step > 0 ? "Step" : "Batch",
              input.step > 0 ? input.step : input.batch,
              input.name ? "an input `" + *input.name + '`' : "an input", format_shape(input.shape),
              format_shape(input.usual_shape));
  if (const Bytes refused = spike.refused.value_or(0); refused > 0) {
    out.summary("There was no room for the {} that it asked for.", format_size(refused));
  } else if (spike.was_fatal) {
    out.summary("There was no room for it.");
  } else {
    out.summary("It took {} more {} than the others.", out.size, out.memory);
  }
  out.evidence("Memory reached {} with it, and {} with the usual inputs.", format_size(spike.peak),
               format_size(spike.usual_peak));
  if (spike.count > 1)
    out.evidence("{} inputs made such a peak; this is the highest.", spike.count);
  if (!input.shape.empty() && input.shape.front() == 1) {
    out.remedy("Split an example that is this large into pieces of the usual size.");
  } else {
    out.remedy(
        "Batch by total size, as a `batch_sampler` can, so that a large example gets a small batch "
        "and no others are padded to it.");
  }
  out.remedy("Or truncate, crop or skip such examples, if the job can do without what is cut.");
  out.setting("Lower the maximum length or resolution, or the batch size.");
  out.saves_at_most();
}

void write(FindingWriter& out, const evidence::Backlog& backlog) {
  const QueueState& queue = backlog.queue;
  const auto waiting = format_count(queue.waiting, describe_items(queue.kind));
  const auto held = backlog.held > 0 ? ", with " + format_size(backlog.held) + "," : "";
  if (out.finding.growth) {
    out.summary("One part of the job makes data faster than another can use it.");
  } else {
    out.summary(
        "One part of the job makes data faster than another can use it, and up to {} waits.",
        out.size);
  }
  out.blame_holder("holds what is waiting");
  out.saves_at_most();
  if (queue.kind == "threads") {
    out.evidence("{} were running{} {}, each with its own `{}`.",
                 format_count(queue.waiting, "thread"), held, out.when,
                 out.holder.path.value_or("data"));
  } else {
    out.holder_evidence("had {} waiting{} {}", waiting, held, out.when);
  }
  if (queue.capacity) {
    out.evidence("It is bounded at {}.", format_count(*queue.capacity, "item"));
    out.remedy("Lower its `maxsize`, if the memory is needed.");
  } else {
    out.remedy("{}", advise_on_queue(queue.kind));
  }
}

}  // namespace lowtide
