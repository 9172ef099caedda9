#include "caffe/util/layer_fusion.hpp"

#include "caffe/layers/fast_eltwise_layer.hpp"
#include "caffe/layers/fast_relu_layer.hpp"
#include "caffe/util/transform_chain.hpp"

namespace caffe {
namespace {

// The layers first to end - 1 of a net.
template <typename Dtype>
struct FusedLayers {
  int first, end;
  FastConvolutionLayer<Dtype>* convolution = nullptr;
  FastEltwiseLayer<Dtype>* eltwise = nullptr;
  TransformChain<Dtype> transform{};

  int count() const { return end - first; }
};

// Matches the longest chain that begins at layer `first` and ends at or before layer `last`.
template <typename Dtype>
FusedLayers<Dtype> MatchChain(const Net<Dtype>& net, int first, int last) {
  FusedLayers<Dtype> chain{first, first};
  // Appends the next layer and sets `layer` to it, if it has that type and continues the chain.
  const auto try_append = [&](auto*& layer) {
    const int index = chain.end;
    if (index > last) return false;
    const auto candidate =
        dynamic_cast<std::remove_reference_t<decltype(layer)>>(net.layers()[index].get());
    if (!candidate || !candidate->SupportsFusion() || candidate->loss(0) != 0) return false;
    const Blobs<Dtype>&bottom = net.bottom_vecs()[index], &top = net.top_vecs()[index];
    if (top.size() != 1) return false;
    const bool follows_convolution = chain.convolution && chain.count() == 1;
    if (index == first || follows_convolution) {
      if (follows_convolution && bottom[0] != chain.transform.output) return false;
      chain.transform.input = bottom[0];
      chain.transform.output = top[0];
    } else if (bottom[0] != chain.transform.output || top[0] != bottom[0]) {
      return false;
    }
    layer = candidate;
    ++chain.end;
    return true;
  };
  if (!try_append(chain.eltwise)) {
    try_append(chain.convolution);
    try_append(chain.transform.batch_norm);
    try_append(chain.transform.scale);
  }
  FastReLULayer<Dtype>* relu = nullptr;
  if (chain.count() > 0 && try_append(relu)) chain.transform.negative_slope = relu->slope();
  // A single BatchNorm or Scale still gains from knowing that no backward pass follows.
  if (chain.count() == 1 && (chain.convolution || chain.eltwise)) return {first, first};
  return chain;
}

template <typename Dtype>
FusedLayers<Dtype> MatchForwardChain(const Net<Dtype>& net, int first, int last) {
  if (net.debug_info() || !net.before_forward().empty() || !net.after_forward().empty()) {
    return {first, first};
  }
  return MatchChain(net, first, last);
}

template <typename Dtype>
bool CanFuseBackward(const Net<Dtype>& net, const FusedLayers<Dtype>& chain) {
  if (chain.convolution) return false;
  for (int index = chain.first; index < chain.end; ++index) {
    const bool is_eltwise = chain.eltwise && index == chain.first;
    if (!net.layer_need_backward()[index]) return false;
    if (!is_eltwise && !net.bottom_need_backward()[index][0]) return false;
  }
  const TransformChain<Dtype>& transform = chain.transform;
  if (!transform.batch_norm) return chain.eltwise || transform.input == transform.output;
  return !transform.scale || transform.scale->fused_batch_norm() == transform.batch_norm;
}

}  // namespace

template <typename Dtype>
int CountFusedLayers(const Net<Dtype>& net, int first, int last) {
  return MatchForwardChain(net, first, last).count();
}

template <typename Dtype>
int ForwardFused(Net<Dtype>& net, int first, int last, RetainedValues retained) {
  const FusedLayers<Dtype> chain = MatchForwardChain(net, first, last);
  if (chain.count() == 0) return 0;
  bool needs_backward = false;
  for (int index = first; index < chain.end; ++index) {
    const ErrorContext context("layer", net.layer_names()[index]);
    net.layers()[index]->Reshape(net.bottom_vecs()[index], net.top_vecs()[index]);
    needs_backward |= net.layer_need_backward()[index];
  }
  if (retained == RetainedValues::kForBackward && !needs_backward) {
    retained = RetainedValues::kNetBlobs;
  }
  const ErrorContext context("layer", net.layer_names()[first]);
  const Device<Dtype> device(Caffe::mode());
  const Blobs<Dtype>& bottom = net.bottom_vecs()[first];
  const TransformChain<Dtype>& transform = chain.transform;
  if (chain.eltwise) {
    chain.eltwise->ForwardRectified(device, bottom, transform.negative_slope, *transform.output);
  } else if (chain.convolution) {
    transform.ForwardWithConvolution(device, *chain.convolution, bottom, retained);
  } else {
    transform.Forward(device, retained);
  }
  return chain.count();
}

template <typename Dtype>
int BackwardFused(Net<Dtype>& net, int last, int first) {
  if (net.debug_info() || !net.before_backward().empty() || !net.after_backward().empty()) return 0;
  constexpr int kMaxLayerCount = 3;
  for (first = std::max(first, last + 1 - kMaxLayerCount); first < last; ++first) {
    const FusedLayers<Dtype> chain = MatchChain(net, first, last);
    if (chain.end != last + 1 || !CanFuseBackward(net, chain)) continue;
    const ErrorContext context("layer", net.layer_names()[first]);
    const Device<Dtype> device(Caffe::mode());
    const TransformChain<Dtype>& transform = chain.transform;
    if (chain.eltwise) {
      chain.eltwise->BackwardRectified(device, *transform.output, transform.negative_slope,
                                       net.bottom_need_backward()[first], net.bottom_vecs()[first]);
    } else {
      transform.Backward(device, true);
    }
    return chain.count();
  }
  return 0;
}

template int CountFusedLayers(const Net<float>&, int, int);
template int CountFusedLayers(const Net<double>&, int, int);
template int ForwardFused(Net<float>&, int, int, RetainedValues);
template int ForwardFused(Net<double>&, int, int, RetainedValues);
template int BackwardFused(Net<float>&, int, int);
template int BackwardFused(Net<double>&, int, int);

}  // namespace caffe
