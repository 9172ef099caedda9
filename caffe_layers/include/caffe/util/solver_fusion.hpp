// Runs a solver's normalization, weight decay and update as one pass over each parameter blob.
#ifndef CAFFE_UTIL_SOLVER_FUSION_HPP_
#define CAFFE_UTIL_SOLVER_FUSION_HPP_

#include "caffe/sgd_solvers.hpp"

namespace caffe {

// Leaves the weights, their diffs and the history as upstream's separate passes do, and returns
// true. It applies on the CPU to SGD and Adam with L2 regularization, and otherwise returns false.
template <typename Dtype>
bool ApplyFusedUpdate(SGDSolver<Dtype>& solver, Dtype rate);

}  // namespace caffe

#endif  // CAFFE_UTIL_SOLVER_FUSION_HPP_
