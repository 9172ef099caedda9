// Runs Im2Dist, Im2Parity and EmbeddingLoss as one pass that stores neither distances nor parities.
#ifndef CAFFE_UTIL_EMBEDDING_LOSS_FUSION_HPP_
#define CAFFE_UTIL_EMBEDDING_LOSS_FUSION_HPP_

#include <vector>

#include "caffe/net.hpp"

namespace caffe {

// Runs the three layers that begin at layer `first` and returns 3, or else returns 0. It applies on
// the CPU, when an Im2Dist and an Im2Parity with one symmetric window directly precede their loss,
// in either order. last_use[blob] is the layer after which a blob's data is no longer required.
template <typename Dtype>
int ForwardFusedEmbeddingLoss(Net<Dtype>& net, int first, const vector<int>& last_use);

}  // namespace caffe

#endif  // CAFFE_UTIL_EMBEDDING_LOSS_FUSION_HPP_
