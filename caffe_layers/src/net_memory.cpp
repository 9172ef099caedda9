#include "caffe/util/net_memory.hpp"

#include <algorithm>

#include "caffe/util/embedding_loss_fusion.hpp"
#include "caffe/util/layer_fusion.hpp"

namespace caffe {

// The layers between which a blob's diff is in use.
struct DiffLifetime {
  int producer = -1, consumer = -1;
  bool shareable = true;
};

namespace {

// Whether a layer is known to overwrite its tops and its bottoms' diffs, and keep nothing in them.
bool OverwritesResults(const LayerParameter& layer) {
  static const set<string> kSupportedTypes{"BatchNorm",     "Bias",         "Convolution",
                                           "Deconvolution", "Dropout",      "Eltwise",
                                           "EmbeddingLoss", "Im2Dist",      "Interp",
                                           "NormPool",      "Pooling",      "Power",
                                           "ReLU",          "Scale",        "SegAwareBilateral",
                                           "SegAwareCRF",   "SegAwareConv", "SoftmaxWithLoss",
                                           "Split",         "Unpool"};
  // A Concat of one bottom shares that bottom's memory.
  return kSupportedTypes.count(layer.type()) ||
         (layer.type() == "Concat" && layer.bottom_size() > 1);
}

template <typename Dtype>
vector<DiffLifetime> ComputeDiffLifetimes(const Net<Dtype>& net) {
  vector<DiffLifetime> lifetimes(net.blobs().size());
  for (size_t layer = 0; layer < net.layers().size(); ++layer) {
    const bool known =
        net.layer_need_backward()[layer] && OverwritesResults(net.layers()[layer]->layer_param());
    const vector<int>&bottoms = net.bottom_ids(layer), &tops = net.top_ids(layer);
    for (size_t i = 0; i < bottoms.size(); ++i) {
      lifetimes[bottoms[i]].consumer = layer;
      // A diff that no layer writes must stay zero.
      lifetimes[bottoms[i]].shareable &= known && net.bottom_need_backward()[layer][i];
    }
    for (size_t i = 0; i < tops.size(); ++i) {
      DiffLifetime& lifetime = lifetimes[tops[i]];
      if (lifetime.producer < 0) lifetime.producer = layer;
      lifetime.shareable &= known && !net.layers()[layer]->loss(i);
    }
  }
  for (const int blob : net.output_blob_indices()) lifetimes[blob].shareable = false;
  return lifetimes;
}

}  // namespace

template <typename Dtype>
void ActivationPool<Dtype>::AssignBuffer(Blob<Dtype>& blob) {
  // Keeping larger buffers would raise the peak memory on the largest images.
  constexpr size_t kMaxBufferBytes = 64 << 20;
  const size_t bytes = blob.count() * sizeof(Dtype);
  if (bytes == 0 || bytes > kMaxBufferBytes) return;
  // The smallest free buffer that is large enough, or else the largest, which then grows.
  const auto allocation_cost = [bytes](const Blob<Dtype>& buffer) {
    const size_t size = buffer.data()->size();
    return std::pair(size < bytes, size < bytes ? bytes - size : size - bytes);
  };
  Blob<Dtype>* best = nullptr;
  for (const auto& buffer : buffers_) {
    if (buffer->data().use_count() == 1 &&
        (!best || allocation_cost(*buffer) < allocation_cost(*best)))
      best = buffer.get();
  }
  if (!best) best = buffers_.emplace_back(new Blob<Dtype>()).get();
  best->ReshapeLike(blob);
  // This also resets the blob's capacity, which the buffer may not have.
  blob.ReleaseData();
  blob.ShareData(*best);
}

template <typename Dtype>
void ForwardOnly(Net<Dtype>& net, ActivationPool<Dtype>& pool,
                 const vector<int>& retained_blob_ids) {
  constexpr int kKept = -1;
  const int layers = net.layers().size();
  vector<int> last_use(net.blobs().size(), kKept);
  for (int layer = 0; layer < layers; ++layer) {
    for (const int blob : net.bottom_ids(layer)) last_use[blob] = layer;
  }
  for (const int blob : net.output_blob_indices()) last_use[blob] = kKept;
  for (const int blob : retained_blob_ids) last_use.at(blob) = kKept;
  for (int layer = 0; layer < layers; ++layer) {
    if (!net.bottom_ids(layer).empty()) continue;
    for (const int blob : net.top_ids(layer)) last_use[blob] = kKept;
  }

  const auto release_bottoms = [&](int first, int last) {
    for (int layer = first; layer <= last; ++layer) {
      for (const int blob : net.bottom_ids(layer)) {
        if (last_use[blob] == layer) net.blobs()[blob]->ReleaseData();
      }
    }
  };

  for (int first = 0, last; first < layers; first = last + 1) {
    if (const int layer_count = ForwardFusedEmbeddingLoss(net, first, last_use)) {
      last = first + layer_count - 1;
      release_bottoms(first, last);
      continue;
    }
    const int fused_count = CountFusedLayers(net, first, layers - 1);
    last = first + std::max(fused_count, 1) - 1;
    const bool output_only = fused_count > 0 && last_use[net.top_ids(first)[0]] != kKept;
    for (int layer = first; layer <= last; ++layer) {
      const LayerParameter& param = net.layers()[layer]->layer_param();
      if (!OverwritesResults(param) || param.type() == "Split" || net.top_ids(layer).empty()) {
        continue;
      }
      const ErrorContext context("layer", param.name());
      net.layers()[layer]->Reshape(net.bottom_vecs()[layer], net.top_vecs()[layer]);
      const vector<int>& bottoms = net.bottom_ids(layer);
      const int top = net.top_ids(layer)[0];
      const bool is_written = !output_only || top == net.top_ids(last)[0];
      if (is_written && last_use[top] != kKept &&
          std::count(bottoms.begin(), bottoms.end(), top) == 0) {
        pool.AssignBuffer(*net.blobs()[top]);
      }
    }
    if (fused_count == 0) {
      net.ForwardFromTo(first, last);
    } else {
      ForwardFused(net, first, last,
                   output_only ? RetainedValues::kOutputOnly : RetainedValues::kNetBlobs);
    }
    release_bottoms(first, last);
  }
}

template <typename Dtype>
void ShareDiffs(Net<Dtype>& net) {
  const vector<DiffLifetime> lifetimes = ComputeDiffLifetimes(net);
  const auto capacity = [&](int blob) {
    return int(net.blobs()[blob]->diff()->size() / sizeof(Dtype));
  };
  vector<int> blobs;
  for (size_t blob = 0; blob < lifetimes.size(); ++blob) {
    if (lifetimes[blob].shareable && net.blobs()[blob]->count() > 0) blobs.push_back(blob);
  }
  // Largest first, so that each group's memory is that of its first blob.
  std::stable_sort(blobs.begin(), blobs.end(),
                   [&](int a, int b) { return capacity(a) > capacity(b); });
  vector<vector<int>> groups;
  for (const int blob : blobs) {
    const auto overlaps = [&](int other) {
      return lifetimes[blob].producer <= lifetimes[other].consumer &&
             lifetimes[other].producer <= lifetimes[blob].consumer;
    };
    auto group = std::find_if(groups.begin(), groups.end(), [&](const vector<int>& members) {
      return std::none_of(members.begin(), members.end(), overlaps);
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(blob);
  }
  for (const vector<int>& group : groups) {
    Blob<Dtype> memory(vector<int>{capacity(group[0])});
    for (const int blob : group) {
      memory.ReshapeLike(*net.blobs()[blob]);
      net.blobs()[blob]->ShareDiff(memory);
    }
  }
}

template void ShareDiffs(Net<float>&);
template void ShareDiffs(Net<double>&);
template void ForwardOnly(Net<float>&, ActivationPool<float>&, const vector<int>&);
template void ForwardOnly(Net<double>&, ActivationPool<double>&, const vector<int>&);
INSTANTIATE_CLASS(ActivationPool);

}  // namespace caffe
