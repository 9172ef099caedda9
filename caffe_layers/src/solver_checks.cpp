#include "caffe/util/solver_checks.hpp"

#include <algorithm>
#include <cmath>

#include "caffe/util/device.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
namespace {

template <typename Dtype>
bool AreAllFinite(const Dtype* values, int count) {
  return std::all_of(values, values + count, [](Dtype value) { return std::isfinite(value); });
}

template <typename BlobPointers>
bool HasFiniteData(const BlobPointers& blobs) {
  return std::all_of(blobs.begin(), blobs.end(), [](const auto& blob) {
    return blob->count() == 0 || AreAllFinite(blob->cpu_data(), blob->count());
  });
}

template <typename BlobPointers>
bool HasFiniteDiffs(const BlobPointers& blobs) {
  return std::all_of(blobs.begin(), blobs.end(), [](const auto& blob) {
    return blob->count() == 0 || AreAllFinite(blob->cpu_diff(), blob->count());
  });
}

// The blobs hold only the last of `iter_size` passes, so this may not find the first such layer.
template <typename Dtype>
std::string DescribeDivergence(const Net<Dtype>& net) {
  const int layer_count = net.layers().size();
  for (int i = 0; i < layer_count; ++i) {
    if (!HasFiniteData(net.top_vecs()[i])) {
      return "the output of layer " + net.layer_names()[i] + " is not finite";
    }
  }
  for (int i = layer_count - 1; i >= 0; --i) {
    if (!HasFiniteDiffs(net.bottom_vecs()[i]) || !HasFiniteDiffs(net.layers()[i]->blobs())) {
      return "the gradient of layer " + net.layer_names()[i] + " is not finite";
    }
  }
  return "the loss is not finite";
}

}  // namespace

template <typename Dtype>
void GatherDiffs(const vector<Blob<Dtype>*>& blobs, Blob<Dtype>& destination) {
  const Device<Dtype> device(Caffe::mode());
  Dtype* next = device.mutable_data(destination);
  for (const Blob<Dtype>* blob : blobs) {
    if (blob->count() > 0) caffe_copy(blob->count(), device.diff(*blob), next);
    next += blob->count();
  }
}

template <typename Dtype>
DivergenceGuard<Dtype>::DivergenceGuard(Solver<Dtype>& solver, Callbacks& callbacks)
    : solver_(solver), callbacks_(callbacks) {
  // A non-finite gradient at a layer's top reaches its bias, so blobs of one axis suffice.
  const Net<Dtype>& net = *solver.net();
  int count = 0;
  for (size_t i = 0; i < net.learnable_params().size(); ++i) {
    Blob<Dtype>* const blob = net.learnable_params()[i];
    if (blob->num_axes() == 1 && blob->count() > 0 && net.params_lr()[i] != 0) {
      biases_.push_back(blob);
      count += blob->count();
    }
  }
  bias_gradients_.Reshape(vector<int>{std::max(count, 1)});
  callbacks_.push_back(this);
}

template <typename Dtype>
DivergenceGuard<Dtype>::~DivergenceGuard() {
  callbacks_.erase(std::find(callbacks_.begin(), callbacks_.end(), this));
}

template <typename Dtype>
void DivergenceGuard<Dtype>::on_gradients_ready() {
  GatherDiffs(biases_, bias_gradients_);
  REQUIRE(std::isfinite(solver_.smoothed_loss()) &&
          AreAllFinite(bias_gradients_.cpu_data(), bias_gradients_.count()))
      << "training diverged after " << solver_.iter()
      << " iterations: " << DescribeDivergence(*solver_.net()) << ". Try a lower base_lr.";
}

template <typename Dtype>
void RequireFiniteWeights(const Net<Dtype>& net) {
  for (size_t i = 0; i < net.layers().size(); ++i) {
    REQUIRE(HasFiniteData(net.layers()[i]->blobs()))
        << "training diverged: the weights of layer " << net.layer_names()[i] << " are not finite";
  }
}

template <typename Dtype>
void RestoreWeights(const std::string& path, Net<Dtype>& net) {
  const ErrorContext context("snapshot", path);
  NetParameter snapshot;
  ReadNetParamsFromBinaryFileOrDie(path, &snapshot);
  // Protobuf parses an empty or zero-filled file as a net without layers.
  set<string> saved_layers;
  for (const LayerParameter& layer : snapshot.layer()) saved_layers.insert(layer.name());
  for (size_t i = 0; i < net.layers().size(); ++i) {
    REQUIRE(net.layers()[i]->blobs().empty() || saved_layers.count(net.layer_names()[i]))
        << "it has no weights for layer " << net.layer_names()[i]
        << ", so it is damaged or belongs to another net";
  }
  net.CopyTrainedLayersFrom(snapshot);
  RequireFiniteWeights(net);
}

template void GatherDiffs(const vector<Blob<float>*>&, Blob<float>&);
template void RequireFiniteWeights(const Net<float>&);
template void RequireFiniteWeights(const Net<double>&);
template void RestoreWeights(const std::string&, Net<float>&);
template void RestoreWeights(const std::string&, Net<double>&);
INSTANTIATE_CLASS(DivergenceGuard);

}  // namespace caffe
