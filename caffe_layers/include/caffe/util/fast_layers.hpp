// Selects our engines for upstream's layer types.
#ifndef CAFFE_UTIL_FAST_LAYERS_HPP_
#define CAFFE_UTIL_FAST_LAYERS_HPP_

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe {

template <typename Dtype>
class Layer;

// Returns our engine for the layer, or null if upstream's applies: for other layer types, for most
// layers that name an `engine`, and for all layers if SEGAWARE_ENGINE is "caffe".
template <typename Dtype>
shared_ptr<Layer<Dtype>> CreateFastLayer(const LayerParameter& param);

}  // namespace caffe

#endif  // CAFFE_UTIL_FAST_LAYERS_HPP_
