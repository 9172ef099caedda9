#include "dispatch.hpp"

#include <hwy/targets.h>

#include <cstdlib>
#include <stdexcept>
#include <type_traits>

namespace segaware {

// One from each compilation of table.cpp.
CpuTables TableAVX3();
CpuTables TableAVX2();
CpuTables TableSSSE3();
CpuTables TableNEON();
void UseBfloat16Convolutions(Kernels<float>* kernels);

namespace {

struct InstructionSetEntry {
  std::string name;
  CpuTables tables;
  bool has_bfloat16 = false;
};

std::vector<InstructionSetEntry>& GetInstructionSetEntries() {
  static std::vector<InstructionSetEntry> entries = [] {
    std::vector<InstructionSetEntry> found;
#if defined(__x86_64__)
    const auto supported = hwy::SupportedTargets();
    if (supported & HWY_AVX3) {
      found.push_back({"avx512", TableAVX3(), __builtin_cpu_supports("avx512bf16") != 0});
    }
    if (supported & HWY_AVX2) found.push_back({"avx2", TableAVX2()});
    if (supported & HWY_SSSE3) found.push_back({"ssse3", TableSSSE3()});
    if (found.empty()) throw std::runtime_error("this CPU lacks SSSE3, which is required");
#else
    found.push_back({"neon", TableNEON()});
#endif
    return found;
  }();
  return entries;
}

const InstructionSetEntry& FindEntry(const std::string& name) {
  std::string known;
  for (const InstructionSetEntry& entry : GetInstructionSetEntries()) {
    if (entry.name == name) return entry;
    known += (known.empty() ? "" : ", ") + entry.name;
  }
  throw std::invalid_argument("this machine has no instruction set '" + name + "'; it has " +
                              known);
}

InstructionSetEntry& GetActiveEntry() {
  static InstructionSetEntry active = [] {
    const char* name = std::getenv("SEGAWARE_ISA");
    return name && *name ? FindEntry(name) : GetInstructionSetEntries().front();
  }();
  return active;
}

}  // namespace

template <typename T>
const CpuTable<T>& Cpu() {
  if constexpr (std::is_same_v<T, float>) {
    return GetActiveEntry().tables.floats;
  } else {
    return GetActiveEntry().tables.doubles;
  }
}

template <typename T>
const Kernels<T>& CpuKernels() {
  return Cpu<T>();
}

template const CpuTable<float>& Cpu();
template const CpuTable<double>& Cpu();
template const Kernels<float>& CpuKernels();
template const Kernels<double>& CpuKernels();

std::vector<std::string> InstructionSets() {
  std::vector<std::string> names;
  for (const InstructionSetEntry& entry : GetInstructionSetEntries()) names.push_back(entry.name);
  return names;
}

std::string InstructionSet() { return GetActiveEntry().name; }

void SetInstructionSet(const std::string& name) { GetActiveEntry() = FindEntry(name); }

void AddInstructionSet(const std::string& name, const CpuTables& tables) {
  GetInstructionSetEntries().push_back({name, tables});
}

void SetBfloat16(bool enabled) {
  if (enabled && !GetActiveEntry().has_bfloat16) {
    throw std::invalid_argument("bf16 needs a CPU with AVX512-BF16, and the " +
                                GetActiveEntry().name + " kernels in use here do not have it");
  }
  SetInstructionSet(InstructionSet());
#if defined(__x86_64__)
  if (enabled) UseBfloat16Convolutions(&GetActiveEntry().tables.floats);
#endif
}

}  // namespace segaware
