// Running a net in less memory, for callers that do not read its intermediate blobs.
#ifndef CAFFE_UTIL_NET_MEMORY_HPP_
#define CAFFE_UTIL_NET_MEMORY_HPP_

#include "caffe/net.hpp"

namespace caffe {

// Buffers that successive activations reuse. Page faults on new memory would cost a third as much
// as the arithmetic.
template <typename Dtype>
class ActivationPool {
 public:
  // `blob` holds an uninitialized buffer until it and all blobs that share it release their data.
  void AssignBuffer(Blob<Dtype>& blob);

 private:
  vector<shared_ptr<Blob<Dtype>>> buffers_;
};

// A forward pass that frees each activation after its last use. Afterwards only the outputs, the
// tops of layers without bottoms, and the blobs with indices in `retained_blob_ids` hold their
// values, so no backward pass can follow.
template <typename Dtype>
void ForwardOnly(Net<Dtype>& net, ActivationPool<Dtype>& pool,
                 const vector<int>& retained_blob_ids = {});

// Lets gradients that are never needed at the same time share memory. From then on an inner blob's
// diff is valid only from its consumer's backward pass to its producer's.
template <typename Dtype>
void ShareDiffs(Net<Dtype>& net);

}  // namespace caffe

#endif  // CAFFE_UTIL_NET_MEMORY_HPP_
