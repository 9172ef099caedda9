// Selects the instruction set of the CPU kernels, and declares the CPU-only kernels.
#ifndef SEGAWARE_CPU_DISPATCH_HPP_
#define SEGAWARE_CPU_DISPATCH_HPP_

#include <string>
#include <vector>

#include "../kernels.hpp"

namespace segaware {

// A row-major matrix, or its transpose, whose rows in memory are `stride` numbers apart.
template <typename T>
struct Matrix {
  const T* data;
  Index stride;
  bool transposed;
};

// A solver's update of `count` values. With g = gradient_scale * diff + weight_decay * value:
//
//   SGD:   first_moment = momentum * first_moment + rate * g
//          diff = first_moment
//   Adam:  first_moment = momentum * first_moment + (1 - momentum) * g
//          second_moment = momentum2 * second_moment + (1 - momentum2) * g * g
//          diff = rate * first_moment / (sqrt(second_moment) + delta)
//
// and then value -= diff.
template <typename T>
struct ParameterUpdate {
  Index count;
  T gradient_scale, weight_decay, rate, momentum, momentum2, delta;
};

template <typename T>
struct CpuTable : Kernels<T> {
  // As in BLAS, a result that is multiplied by a beta of 0 is not read.
  // c = alpha a b + beta c, where c is rows x columns and a is rows x depth.
  void (*gemm)(int rows, int columns, int depth, T alpha, Matrix<T> a, Matrix<T> b, T beta, T* c,
               Index c_stride);
  void (*gemv)(int rows, int depth, T alpha, Matrix<T> a, const T* x, T beta, T* y);
  T (*dot)(Index count, const T* x, const T* y);
  T (*absolute_sum)(Index count, const T* x);

  // output = values * (signs > 0 ? 1 : slope): both directions of ReLU.
  void (*rectify)(Index count, T slope, const T* signs, const T* values, T* output);

  // positions, which may be null, are those of each window's first maximum in its input plane.
  void (*max_pool)(const Pooling&, const T* input, T* output, int* positions);
  void (*max_pool_backward)(const Pooling&, const int* positions, const T* output_diff,
                            T* input_diff);
  void (*average_pool)(const Pooling&, const T* input, T* output);
  void (*average_pool_backward)(const Pooling&, const T* output_diff, T* input_diff);

  // `distances`, `parities` and `hinge` for a symmetric window, without their N x K x P arrays.
  void (*sum_embedding_hinges)(const Windows&, Norm, const Hinge&, T void_label, const T* embedding,
                               const T* labels, ByParity* sums, ByParity* counts);

  // Adam's update, or SGD's if second_moments is null.
  void (*update_parameters)(const ParameterUpdate<T>&, T* values, T* diffs, T* first_moments,
                            T* second_moments);
};

struct CpuTables {
  CpuTable<float> floats;
  CpuTable<double> doubles;
};

template <typename T>
const CpuTable<T>& Cpu();

// The instruction sets that this machine has, best first. The best is used unless the environment
// variable SEGAWARE_ISA or SetInstructionSet names another.
std::vector<std::string> InstructionSets();
std::string InstructionSet();
// Throws std::invalid_argument for a set that the machine lacks.
void SetInstructionSet(const std::string& name);
// Appends an instruction set to the available ones. The tests run CUDA kernels on the host this
// way.
void AddInstructionSet(const std::string& name, const CpuTables& tables);

// Whether float convolutions round their operands to bfloat16. Sums stay in float. Throws
// std::invalid_argument if the active instruction set lacks bfloat16.
void SetBfloat16(bool enabled);

}  // namespace segaware

#endif  // SEGAWARE_CPU_DISPATCH_HPP_
