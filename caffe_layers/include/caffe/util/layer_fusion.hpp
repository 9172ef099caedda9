// Runs a chain of consecutive layers as one pass over memory. A chain is
//
//   [Convolution] [BatchNorm] [Scale] [ReLU]    or    Eltwise ReLU
//
// where every layer but the first works in place, except that the layer after a convolution need
// not. Chains are matched on every pass, and nothing is derived from the weights in advance. A
// fused pass leaves the same values in the net's blobs as the separate layers do, and each layer
// can run its own backward pass afterwards. Hooks and `debug_info` observe single layers, so they
// disable fusion.
#ifndef CAFFE_UTIL_LAYER_FUSION_HPP_
#define CAFFE_UTIL_LAYER_FUSION_HPP_

#include "caffe/net.hpp"

namespace caffe {

// What a fused forward pass must store.
enum class RetainedValues {
  kOutputOnly,  // The top of the chain's last layer.
  kNetBlobs,    // Also the convolution's top, if that is another blob.
  kForBackward  // Also whatever the backward pass reads.
};

// Returns the number of layers in the chain that begins at layer `first` and ends at or before
// layer `last`, or 0 if there is none.
template <typename Dtype>
int CountFusedLayers(const Net<Dtype>& net, int first, int last);

// Runs that chain and returns its number of layers.
template <typename Dtype>
int ForwardFused(Net<Dtype>& net, int first, int last,
                 RetainedValues retained = RetainedValues::kForBackward);

// Runs the backward pass of the chain that ends at layer `last` and begins at or after layer
// `first`. Returns the number of layers that it ran, which may be 0.
template <typename Dtype>
int BackwardFused(Net<Dtype>& net, int last, int first);

}  // namespace caffe

#endif  // CAFFE_UTIL_LAYER_FUSION_HPP_
