#include "caffe/util/fast_layers.hpp"

#include <cstdlib>

#include "caffe/layers/fast_batch_norm_layer.hpp"
#include "caffe/layers/fast_bias_layer.hpp"
#include "caffe/layers/fast_conv_layer.hpp"
#include "caffe/layers/fast_deconv_layer.hpp"
#include "caffe/layers/fast_eltwise_layer.hpp"
#include "caffe/layers/fast_pooling_layer.hpp"
#include "caffe/layers/fast_relu_layer.hpp"
#include "caffe/layers/fast_scale_layer.hpp"

namespace caffe {
namespace {

bool AreUpstreamEnginesForced() {
  const char* variable = std::getenv("SEGAWARE_ENGINE");
  const string value = variable ? variable : "";
  REQUIRE(value.empty() || value == "caffe")
      << "SEGAWARE_ENGINE must be 'caffe' or empty, got '" << value << "'";
  return !value.empty();
}

// MobileNets mark their depthwise layers `engine: CAFFE` only to avoid cuDNN.
bool UsesFastConvolution(const ConvolutionParameter& param) {
  return param.engine() == ConvolutionParameter::DEFAULT ||
         (param.engine() == ConvolutionParameter::CAFFE && param.group() > 1);
}

template <typename Dtype>
Layer<Dtype>* AllocateFastLayer(const LayerParameter& param) {
  const string& type = param.type();
  if (type == "BatchNorm") return new FastBatchNormLayer<Dtype>(param);
  if (type == "Bias") return new FastBiasLayer<Dtype>(param);
  if (type == "Scale") return new FastScaleLayer<Dtype>(param);
  if (type == "Convolution" && UsesFastConvolution(param.convolution_param())) {
    return new FastConvolutionLayer<Dtype>(param);
  }
  if (type == "Deconvolution" && UsesFastConvolution(param.convolution_param())) {
    return new FastDeconvolutionLayer<Dtype>(param);
  }
  if (type == "Eltwise" && param.eltwise_param().operation() == EltwiseParameter::SUM) {
    return new FastEltwiseLayer<Dtype>(param);
  }
  if (type == "Pooling" && param.pooling_param().engine() == PoolingParameter::DEFAULT) {
    return new FastPoolingLayer<Dtype>(param);
  }
  if (type == "ReLU" && param.relu_param().engine() == ReLUParameter::DEFAULT) {
    return new FastReLULayer<Dtype>(param);
  }
  return nullptr;
}

}  // namespace

template <typename Dtype>
shared_ptr<Layer<Dtype>> CreateFastLayer(const LayerParameter& param) {
  return shared_ptr<Layer<Dtype>>(AreUpstreamEnginesForced() ? nullptr
                                                             : AllocateFastLayer<Dtype>(param));
}

template shared_ptr<Layer<float>> CreateFastLayer(const LayerParameter&);
template shared_ptr<Layer<double>> CreateFastLayer(const LayerParameter&);

}  // namespace caffe
