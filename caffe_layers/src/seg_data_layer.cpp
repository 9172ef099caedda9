#include "caffe/layers/seg_data_layer.hpp"

#include "segaware/cpu/threads.hpp"

namespace caffe {

template <typename Dtype>
void SegDataLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const SegDataParameter& param = this->layer_param_.seg_data_param();
  REQUIRE(!param.source().empty()) << "seg_data_param needs a source";
  batch_size_ = param.batch_size();
  REQUIRE(batch_size_ > 0) << "batch_size must be at least 1";
  transform_ = std::make_unique<SegTransform>(this->layer_param_, this->phase_);
  REQUIRE(batch_size_ == 1 || transform_->has_crop())
      << "images differ in size, so a batch_size above 1 needs a crop_size in transform_param";
  database_ = std::make_unique<SegDatabase>(param.source());
  REQUIRE(top.size() == 1 || database_->info().labelled())
      << param.source() << " has no labels for the second top";
  sampler_ = std::make_unique<SegSampler>(param, this->phase_, *database_);
  ReshapeTops(transform_->LoadSample<Dtype>(*database_, 0, std::nullopt, 0), top);
}

template <typename Dtype>
void SegDataLayer<Dtype>::ReshapeTops(const TransformedPair<Dtype>& pair,
                                      const Blobs<Dtype>& top) const {
  top[0]->Reshape(batch_size_, 3, pair.height, pair.width);
  if (top.size() > 1) top[1]->Reshape(batch_size_, 1, pair.height, pair.width);
}

template <typename Dtype>
typename SegDataLayer<Dtype>::Prefetch SegDataLayer<Dtype>::StartPrefetch(uint64_t key,
                                                                          int64_t pass) {
  enum Stream { kOrder, kTransform, kClassCrop };
  const int64_t first = pass * batch_size_;
  vector<int64_t> records;
  for (int i = 0; i < batch_size_; ++i)
    records.push_back(sampler_->GetRecordIndex(segaware::Subkey(key, kOrder), first + i));
  // One decoding thread is too slow for a GPU. On the CPU, more would compete with the layers.
  const int threads =
      Caffe::mode() == Caffe::GPU ? std::min(batch_size_, segaware::ThreadCount()) : 1;
  const auto load = [this, key, first, records, threads] {
    vector<TransformedPair<Dtype>> pairs(batch_size_);
    segaware::ParallelFor(batch_size_, threads, [&](segaware::Index i) {
      const ErrorContext context("layer", this->layer_param_.name());
      const auto get_key = [&](Stream stream) {
        return segaware::Subkey(segaware::Subkey(key, stream), first + i);
      };
      const std::optional<ClassCrop> crop = sampler_->DrawClassCrop(get_key(kClassCrop));
      pairs[i] = transform_->LoadSample<Dtype>(*database_, crop ? crop->record_index : records[i],
                                               crop ? std::optional(crop->label) : std::nullopt,
                                               get_key(kTransform));
    });
    return pairs;
  };
  return {key, pass, std::async(std::launch::async, load).share()};
}

template <typename Dtype>
void SegDataLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const uint64_t key = passes_.key();
  const int64_t pass = passes_.Next();
  if (next_.key != key || next_.pass != pass) next_ = StartPrefetch(key, pass);
  const auto loaded = next_.pairs;
  const vector<TransformedPair<Dtype>>& pairs = loaded.get();
  next_ = StartPrefetch(key, pass + (this->phase_ == TRAIN ? Caffe::solver_count() : 1));

  ReshapeTops(pairs[0], top);
  Dtype* images = top[0]->mutable_cpu_data();
  Dtype* labels = top.size() > 1 ? top[1]->mutable_cpu_data() : nullptr;
  for (const TransformedPair<Dtype>& pair : pairs) {
    images = std::copy(pair.image.begin(), pair.image.end(), images);
    if (labels) labels = std::copy(pair.labels.begin(), pair.labels.end(), labels);
  }
}

INSTANTIATE_CLASS(SegDataLayer);
REGISTER_LAYER_CLASS(SegData);

}  // namespace caffe
