#pragma once

#include <string>
#include <string_view>

#include "monitor/diagnose/gpu/memory.h"
#include "report/document/document.h"
#include "report/findings/finding_writer.h"

/// The parts of a report that come from an account of a GPU.
namespace lowtide {

/// The whole device, split by the kind of owner.
StackedBar card_bar(const GpuMemory& memory);

Table owner_table(const GpuMemory& memory, std::size_t max_rows);

/// Empty if no change applies.
Table option_table(const GpuMemory& memory);

/// The allocator's peak in each phase.
Table gpu_peak_table(const GpuHistory& history, std::size_t max_rows);

/// Each kind of owner in two runs, and then the owners that differ most.
Table gpu_difference_table(const GpuMemory& before, const GpuMemory& after);

/// "`activations` on the GPU went from 1 GiB to 3 GiB", or empty if no kind changed by much.
std::string describe_gpu_difference(const GpuMemory& before, const GpuMemory& after);

/// "in a forward pass", or "in validation".
std::string_view describe_work(const GpuMemory& memory);

/// "3.20 GiB", with "at least" or "about" as far as the account bears out.
std::string describe_need(const GpuMemory& memory, Bytes bytes);

/// How to make the change in the job's own framework: "set `bf16=True` in `TrainingArguments`".
std::string how_to(const GpuOption& option, const GpuMemory& memory);

/// Advises up to `max_options` changes, of those that may be enough if there are any, and sets what
/// each saves. Returns whether one may be enough.
bool write_options(TextBuilder& out, const GpuMemory& memory, std::size_t max_options = 3);

/// The sentences of a finding that an account gave.
void write(FindingWriter& out, const evidence::InGpuAccount& found);
void write(FindingWriter& out, const evidence::SpilledGpu& spilled);

}  // namespace lowtide
