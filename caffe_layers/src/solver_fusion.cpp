#include "caffe/util/solver_fusion.hpp"

#include <cmath>
#include <typeinfo>

#include "segaware/cpu/dispatch.hpp"

namespace caffe {

template <typename Dtype>
bool ApplyFusedUpdate(SGDSolver<Dtype>& solver, Dtype rate) {
  // The types must match exactly, since a subclass may override any step of the update.
  const bool is_adam = typeid(solver) == typeid(AdamSolver<Dtype>);
  if (!is_adam && typeid(solver) != typeid(SGDSolver<Dtype>)) return false;
  const SolverParameter& param = solver.param();
  if (Caffe::mode() != Caffe::CPU || param.regularization_type() != "L2") return false;

  segaware::ParameterUpdate<Dtype> update{};
  update.gradient_scale = Dtype(1) / param.iter_size();
  update.momentum = param.momentum();
  update.momentum2 = param.momentum2();
  update.delta = param.delta();
  const int step = solver.iter() + 1;
  const Dtype bias_correction = is_adam ? std::sqrt(1 - std::pow(update.momentum2, step)) /
                                              (1 - std::pow(update.momentum, step))
                                        : 1;
  const Net<Dtype>& net = *solver.net();
  const vector<Blob<Dtype>*>& blobs = net.learnable_params();
  for (size_t i = 0; i < blobs.size(); ++i) {
    update.count = blobs[i]->count();
    if (update.count == 0) continue;
    update.weight_decay = Dtype(param.weight_decay()) * net.params_weight_decay()[i];
    update.rate = rate * net.params_lr()[i] * bias_correction;
    segaware::Cpu<Dtype>().update_parameters(
        update, blobs[i]->mutable_cpu_data(), blobs[i]->mutable_cpu_diff(),
        solver.history()[i]->mutable_cpu_data(),
        is_adam ? solver.history()[blobs.size() + i]->mutable_cpu_data() : nullptr);
  }
  return true;
}

template bool ApplyFusedUpdate(SGDSolver<float>&, float);
template bool ApplyFusedUpdate(SGDSolver<double>&, double);

}  // namespace caffe
