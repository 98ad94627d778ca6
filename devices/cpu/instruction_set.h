// Holds the CPU's kernels, and oneDNN's, to an older instruction set than the processor has.
#pragma once

namespace graphrun::cpu {

/// Obeys GRAPHRUN_MAX_ISA, and refuses a value that it does not know. It must come before any kernel is
/// compiled.
void cap_instruction_set();

}  // namespace graphrun::cpu
