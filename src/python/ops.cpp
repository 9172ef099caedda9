// Runs one layer on NumPy arrays, without a net, for segaware.ops.
#include "binding.hpp"
#include "caffe/util/device.hpp"

namespace caffe {
namespace {

using FloatArray = py::array_t<float, py::array::c_style | py::array::forcecast>;

// The blobs point into the arrays, which the layers only read.
vector<shared_ptr<Blob<float>>> WrapArrays(const vector<FloatArray>& arrays) {
  vector<shared_ptr<Blob<float>>> blobs;
  for (const FloatArray& array : arrays) {
    REQUIRE(array.size() > 0 && array.size() <= INT_MAX)
        << "an array must have from 1 to " << INT_MAX << " entries, not " << array.size();
    blobs.emplace_back(new Blob<float>(vector<int>(array.shape(), array.shape() + array.ndim())));
    blobs.back()->set_cpu_data(const_cast<float*>(array.data()));
  }
  return blobs;
}

// `parameters` replace the layer's learnable blobs, unless the list is empty.
shared_ptr<Blob<float>> ApplyLayer(const string& serialized, const vector<FloatArray>& inputs,
                                   const vector<FloatArray>& parameters) {
  const ScopedMode host_allocation(Caffe::CPU);
  LayerParameter param;
  REQUIRE(param.ParseFromString(serialized)) << "not a serialized LayerParameter";
  param.set_phase(TEST);
  const shared_ptr<Layer<float>> layer = LayerRegistry<float>::CreateLayer(param);
  layer->blobs() = WrapArrays(parameters);
  const auto input_blobs = WrapArrays(inputs);
  Blobs<float> bottom;
  for (const auto& blob : input_blobs) bottom.push_back(blob.get());
  const shared_ptr<Blob<float>> top(new Blob<float>());

  const py::gil_scoped_release released;
  layer->SetUp(bottom, {top.get()});
  {
    const ScopedMode computation(host_allocation.previous());
    layer->Forward(bottom, {top.get()});
  }
  top->cpu_data();  // Allocates the result's host memory in CPU mode.
  return top;
}

}  // namespace

void BindOps(py::module_& module) { module.def("apply_layer", ApplyLayer); }

}  // namespace caffe
