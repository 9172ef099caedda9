// Checks that keep a solver from training on, saving or restoring invalid weights.
#ifndef CAFFE_UTIL_SOLVER_CHECKS_HPP_
#define CAFFE_UTIL_SOLVER_CHECKS_HPP_

#include <string>
#include <vector>

#include "caffe/net.hpp"
#include "caffe/solver.hpp"

namespace caffe {

// Copies the diffs of `blobs` end to end into the data of `destination`, on the current device, so
// that one transfer takes them all to the host.
template <typename Dtype>
void GatherDiffs(const vector<Blob<Dtype>*>& blobs, Blob<Dtype>& destination);

// During its lifetime, the solver throws instead of applying an update whose loss or gradient is
// not finite. It reads back one small array for each update.
template <typename Dtype>
class DivergenceGuard final : public Solver<Dtype>::Callback {
 public:
  using Callbacks = vector<typename Solver<Dtype>::Callback*>;

  // `callbacks` is the solver's own list.
  DivergenceGuard(Solver<Dtype>& solver, Callbacks& callbacks);
  ~DivergenceGuard();
  DivergenceGuard(const DivergenceGuard&) = delete;

 private:
  void on_start() override {}
  void on_gradients_ready() override;

  Solver<Dtype>& solver_;
  Callbacks& callbacks_;
  vector<Blob<Dtype>*> biases_;
  Blob<Dtype> bias_gradients_;
};

template <typename Dtype>
void RequireFiniteWeights(const Net<Dtype>& net);

// Loads a snapshot that must have finite weights for every layer of `net` that has any.
template <typename Dtype>
void RestoreWeights(const std::string& path, Net<Dtype>& net);

}  // namespace caffe

#endif  // CAFFE_UTIL_SOLVER_CHECKS_HPP_
