// Lets a layer be written once for the CPU and the GPU.
#ifndef CAFFE_UTIL_DEVICE_HPP_
#define CAFFE_UTIL_DEVICE_HPP_

#include <vector>

#include "caffe/blob.hpp"
#include "caffe/layer.hpp"
#include "segaware/kernels.hpp"

namespace caffe {

template <typename Dtype>
using Blobs = vector<Blob<Dtype>*>;

// A device's kernels (through ->) and its view of blobs.
template <typename Dtype>
class Device {
 public:
  explicit Device(Caffe::Brew mode) : gpu_(mode == Caffe::GPU) {}

  const segaware::Kernels<Dtype>* operator->() const {
    if (!gpu_) return &segaware::CpuKernels<Dtype>();
#ifdef CPU_ONLY
    NO_GPU;
#else
    return &segaware::GpuKernels<Dtype>();
#endif
  }

  bool is_gpu() const { return gpu_; }
  const Dtype* data(const Blob<Dtype>& blob) const {
    return gpu_ ? blob.gpu_data() : blob.cpu_data();
  }
  const Dtype* diff(const Blob<Dtype>& blob) const {
    return gpu_ ? blob.gpu_diff() : blob.cpu_diff();
  }
  Dtype* mutable_data(Blob<Dtype>& blob) const {
    return gpu_ ? blob.mutable_gpu_data() : blob.mutable_cpu_data();
  }
  Dtype* mutable_diff(Blob<Dtype>& blob) const {
    return gpu_ ? blob.mutable_gpu_diff() : blob.mutable_cpu_diff();
  }
  // Null for a gradient that is not required, which is then never allocated.
  Dtype* mutable_diff_or_null(bool is_required, Blob<Dtype>& blob) const {
    return is_required ? mutable_diff(blob) : nullptr;
  }
  void ClearDiff(Blob<Dtype>& blob) const {
#ifndef CPU_ONLY
    if (gpu_) return caffe_gpu_set(blob.count(), Dtype(0), blob.mutable_gpu_diff());
#endif
    caffe_set(blob.count(), Dtype(0), blob.mutable_cpu_diff());
  }

 private:
  bool gpu_;
};

// A Base whose passes on both devices are ForwardOn and BackwardOn.
template <typename Dtype, typename Base = Layer<Dtype>>
class DeviceLayer : public Base {
 public:
  explicit DeviceLayer(const LayerParameter& param) : Base(param) {}

 protected:
  virtual void ForwardOn(Device<Dtype> device, const Blobs<Dtype>& bottom,
                         const Blobs<Dtype>& top) = 0;
  virtual void BackwardOn(Device<Dtype> device, const Blobs<Dtype>& top,
                          const vector<bool>& propagate_down, const Blobs<Dtype>& bottom) = 0;

  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) final {
    ForwardOn(Device<Dtype>(Caffe::CPU), bottom, top);
  }
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) final {
    ForwardOn(Device<Dtype>(Caffe::GPU), bottom, top);
  }
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) final {
    BackwardOn(Device<Dtype>(Caffe::CPU), top, propagate_down, bottom);
  }
  void Backward_gpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) final {
    BackwardOn(Device<Dtype>(Caffe::GPU), top, propagate_down, bottom);
  }
};

}  // namespace caffe

#endif  // CAFFE_UTIL_DEVICE_HPP_
