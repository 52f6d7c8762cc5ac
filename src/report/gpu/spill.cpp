#include "report/findings/phrases.h"
#include "report/gpu/gpu_report.h"

// The sentences on GPU memory that Windows has put in RAM.
namespace lowtide {
namespace {

void write_counted_spill(FindingWriter& out, const GpuSpill& spill) {
  if (spill.slow_step && spill.usual_step && *spill.slow_step > 1.25 * *spill.usual_step) {
    out.summary("A step took {:.3g} s then, and {:.3g} s otherwise.", *spill.slow_step,
                *spill.usual_step);
  }
  out.evidence(
      "From {} to {}, Windows counted the job's memory as partly off the card: of the {} that "
      "torch had reserved, {} was dedicated GPU memory, beside {} of shared GPU memory.",
      format_duration(spill.from), format_duration(spill.to), format_size(spill.reading.reserved),
      format_size(spill.reading.on_card), format_size(spill.reading.in_ram));
}

void write_way_to_fit(FindingWriter& out, const GpuMemory* memory) {
  if (memory != nullptr &&
      memory->account.allocated <= memory->account.reserved - out.finding.bytes &&
      memory->account.allocated < memory->room()) {
    out.remedy(
        "The job itself would fit, but torch frees its cache only when the GPU refuses it memory. "
        "So call `torch.cuda.set_per_process_memory_fraction(0.9)` at the start.");
  } else if (memory != nullptr && !memory->options.empty()) {
    write_options(out, *memory, 1);
  } else {
    out.remedy("Lower the batch size, or close other programs that use the GPU.");
  }
}

}  // namespace

void write(FindingWriter& out, const evidence::SpilledGpu& spilled) {
  out.summary(
      "The GPU is full, so Windows keeps at least {} of its memory in RAM. That gives no error, "
      "but is many times slower.",
      out.size);
  if (spilled.capacity) {
    out.evidence("torch reserved up to {} on a card of {}.", format_size(spilled.reserved),
                 format_size(*spilled.capacity));
  }
  if (spilled.counted) write_counted_spill(out, *spilled.counted);
  out.saves_unknown();
  write_way_to_fit(out, spilled.memory.get());
  out.setting(
      "To get an out-of-memory error instead, open NVIDIA Control Panel, and under Manage 3D "
      "settings set CUDA - Sysmem Fallback Policy to Prefer No Sysmem Fallback.");
}

}  // namespace lowtide
