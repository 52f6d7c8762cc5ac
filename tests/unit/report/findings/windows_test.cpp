// Wine has no commit limit and no GPU, so every figure here is made up. The errors' texts are real.

#include <doctest/doctest.h>
#include <fmt/ranges.h>

#include "monitor/recording/secrets.h"
#include "report/findings/cause_text.h"
#include "report/findings/phrases.h"
#include "report/report.h"

namespace lowtide {
namespace {

const Header on_windows{.pid = 1, .memory = 32 * GiB, .os = Os::windows};
const CommitUse exhausted{(48 * GiB) - MiB, 48 * GiB, 48 * GiB, 40 * GiB};
const CommitUse roomy{20 * GiB, 48 * GiB, 48 * GiB, 10 * GiB};

RunHistory failed_on_windows(const std::string& type, const std::string& message,
                             const CommitUse& commit, std::int64_t code = 1) {
  RunHistory history(16);
  history.add(on_windows);
  history.add(Sample{.time = 9, .usage = {GiB}, .peak = GiB, .rss = GiB});
  ProbeMessage last{.time = 10, .pid = 1, .failure = ExceptionInfo{type, message, "train.py:7"}};
  mask_secrets_in(last);
  if (!type.empty()) history.add(last);
  history.add(ExitConditions{.time = 10, .commit = commit});
  history.add(Ending{11, Outcome::exited, code});
  return history;
}

std::string_view ending_id(const RunHistory& history) {
  const auto found = explain_ending(history.summary);
  return found ? name_of(found->cause) : "none";
}

std::string all_of_text(const CauseText& text) {
  return fmt::format("{} {} {}", text.summary, fmt::join(text.evidence, " "), text.all_remedies());
}

doctest::String ending_text(const RunHistory& history) {
  return all_of_text(text_of(explain_ending(history.summary).value_or(Explanation{}))).c_str();
}

TEST_CASE("error 1455 is the commit limit in any language, whatever was last read") {
  for (const char* message :
       {"[WinError 1455] The paging file is too small for this operation to complete.",
        "[WinError 1455] 页面文件太小，无法完成操作。 Error loading \"cufft64_11.dll\"",
        "Die Auslagerungsdatei ist zu klein, um diesen Vorgang durchzuführen. (os error 1455)",
        "Couldn't open shared file mapping: <torch_9824_2871402813_5>, error code: <1455>"}) {
    CAPTURE(message);
    CHECK(ending_id(failed_on_windows("OSError", message, roomy)) == "commit-limit");
  }
  CHECK(ending_id(failed_on_windows("OSError", "[WinError 5] Access is denied", roomy)) ==
        "exception");
}

TEST_CASE("a refused allocation is the commit limit only if the figures bear that out") {
  const auto refusal = [](Bytes size, const CommitUse& commit) {
    return failed_on_windows(
        "RuntimeError",
        fmt::format("[enforce fail at alloc_cpu.cpp:114] data. DefaultCPUAllocator: not enough "
                    "memory: you tried to allocate {} bytes.",
                    size),
        commit);
  };
  CHECK(ending_text(refusal(GiB, exhausted)) == doctest::Contains("grow no further"));
  CHECK(ending_id(refusal(30 * GiB, roomy)) == "commit-limit");
  CHECK(ending_text(refusal(900 * GiB, roomy)) == doctest::Contains("check its size"));
  CHECK(ending_id(refusal(GiB, roomy)) == "exception");
  CHECK(ending_text(refusal(GiB, roomy)) != doctest::Contains("ulimit"));
  CHECK(diagnose(refusal(GiB, exhausted)).findings.at(0).location == "train.py:7");
  CHECK(ending_id(failed_on_windows("MemoryError", "", exhausted)) == "commit-limit");
}

TEST_CASE("the remedy for the commit limit follows the page file, and who held the memory") {
  const auto text = [](const CommitUse& commit) {
    return ending_text(failed_on_windows("MemoryError", "", commit));
  };
  CHECK(text({31 * GiB, 31 * GiB, 31 * GiB}) == doctest::Contains("Turn the page file on"));
  CHECK(text({40 * GiB, 40 * GiB, 99 * GiB}) == doctest::Contains("a larger initial size"));
  CHECK(text({48 * GiB, 48 * GiB, 48 * GiB, GiB}) == doctest::Contains("close other programs"));
  CHECK(text(exhausted) != doctest::Contains("close other programs"));
}

TEST_CASE("a crash is blamed on the commit limit only near it") {
  CHECK(ending_text(failed_on_windows("", "", exhausted, 0xC0000005)) ==
        doctest::Contains("probably refused"));
  CHECK(ending_id(failed_on_windows("", "", roomy, 0xC0000005)) == "none");
  CHECK(ending_id(failed_on_windows("", "", roomy, 0xC000012D)) == "commit-limit");
  CHECK(ending_id(failed_on_windows("", "", exhausted, 0xC000013A)) == "none");
  CHECK(ending_id(failed_on_windows("", "", roomy, 137)) == "none");
  const auto gpu_oom = failed_on_windows("RuntimeError", "CUDA error: out of memory", exhausted);
  CHECK(ending_id(gpu_oom) == "gpu-oom");
  CHECK(ending_text(gpu_oom) == doctest::Contains("even one on the GPU"));
}

TEST_CASE("an NTSTATUS is named") {
  const auto name = [](std::int64_t code) { return describe_outcome({1, Outcome::exited, code}); };
  CHECK(name(0xC0000005) == "Crashed with 0xC0000005 (an access violation)");
  CHECK(name(0xFFFFFFFF) == "Exited with code -1 (0xFFFFFFFF)");
}

/// On a card of 12 GiB, with one reading every ten seconds.
std::vector<Finding> findings_of_readings(std::vector<GpuResidence> readings, Os os = Os::windows) {
  RunHistory history(16);
  history.add(Header{.pid = 1, .os = os});
  history.add(GpuSample{.uuid = "GPU-0", .total = 12 * GiB});
  Seconds time = 0;
  for (GpuResidence& reading : readings) {
    reading.time = time += 10;
    history.add(reading);
    history.add(ProbeMessage{.pid = 1, .gpu_peaks = {{"cuda:0", {}, GiB, reading.reserved}}});
  }
  return diagnose(history).findings;
}

TEST_CASE("a GPU spill is found from Windows' counters, with the time that it costs") {
  const auto findings = findings_of_readings({{0, 1, 8 * GiB, 9 * GiB, 0},
                                              {0, 21, 8 * GiB, 9 * GiB, 0},
                                              {0, 25, 11 * GiB, 9 * GiB, 3 * GiB},
                                              {0, 27, 11 * GiB, 9 * GiB, 3 * GiB},
                                              {0, 29, 11 * GiB, 9 * GiB, 3 * GiB}});
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].cause == Cause::gpu_spill);
  CHECK(findings[0].confidence == Confidence::likely);
  CHECK(findings[0].bytes == 2 * GiB);
  const doctest::String text = all_of_text(text_of(findings[0])).c_str();
  CHECK(text == doctest::Contains("A step took 5 s then, and 0.5 s otherwise."));
  CHECK(text == doctest::Contains("Prefer No Sysmem Fallback"));
}

TEST_CASE("pinned memory beside a full card, or one odd reading, is no spill") {
  const GpuResidence pinned{0, 1, 11 * GiB, 12 * GiB, 9 * GiB};
  CHECK(findings_of_readings({pinned, pinned, pinned}).empty());
  CHECK(findings_of_readings({pinned, {0, 1, 11 * GiB, GiB, 9 * GiB}, pinned}).empty());
}

TEST_CASE("more reserved than the card has is a spill, with no counter, and only on Windows") {
  const GpuResidence unread{0, 1, 15 * GiB, 15 * GiB, 0};
  const auto findings = findings_of_readings({unread});
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].confidence == Confidence::confirmed);
  CHECK(findings[0].bytes == 3 * GiB);
  CHECK(findings_of_readings({unread}, Os::linux).empty());
}

}  // namespace
}  // namespace lowtide
