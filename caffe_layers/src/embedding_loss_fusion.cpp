#include "caffe/util/embedding_loss_fusion.hpp"

#include <tuple>

#include "caffe/layers/embedding_loss_layer.hpp"
#include "caffe/layers/im2dist_layer.hpp"
#include "caffe/layers/im2parity_layer.hpp"

namespace caffe {
namespace {

bool AreAxesEqual(const segaware::Axis& a, const segaware::Axis& b) {
  return std::tie(a.size, a.kernel, a.stride, a.pad, a.dilation) ==
         std::tie(b.size, b.kernel, b.stride, b.pad, b.dilation);
}

}  // namespace

template <typename Dtype>
int ForwardFusedEmbeddingLoss(Net<Dtype>& net, int first, const vector<int>& last_use) {
  constexpr int kLayerCount = 3;
  const int last = first + kLayerCount - 1;
  const auto& layers = net.layers();
  if (Caffe::mode() != Caffe::CPU || last >= int(layers.size())) return 0;
  if (net.debug_info() || !net.before_forward().empty() || !net.after_forward().empty()) return 0;
  const auto loss = dynamic_cast<EmbeddingLossLayer<Dtype>*>(layers[last].get());
  if (!loss) return 0;

  const bool are_distances_first = dynamic_cast<Im2DistLayer<Dtype>*>(layers[first].get());
  const int distance_index = first + !are_distances_first;
  const int parity_index = first + are_distances_first;
  const auto distances = dynamic_cast<Im2DistLayer<Dtype>*>(layers[distance_index].get());
  const auto parities = dynamic_cast<Im2ParityLayer<Dtype>*>(layers[parity_index].get());
  if (!distances || !parities) return 0;
  const vector<int> intermediate_ids{net.top_ids(distance_index)[0], net.top_ids(parity_index)[0]};
  if (intermediate_ids != net.bottom_ids(last)) return 0;
  if (last_use[intermediate_ids[0]] != last || last_use[intermediate_ids[1]] != last) return 0;

  for (int index = first; index <= last; ++index) {
    const ErrorContext context("layer", net.layer_names()[index]);
    layers[index]->Reshape(net.bottom_vecs()[index], net.top_vecs()[index]);
  }
  const segaware::Window& window = distances->windows().window;
  const segaware::Window& parity_window = parities->windows().window;
  if (!window.symmetric() || !AreAxesEqual(window.y, parity_window.y) ||
      !AreAxesEqual(window.x, parity_window.x)) {
    return 0;
  }
  loss->ForwardFromEmbedding(distances->windows(), distances->norm(), parities->void_label(),
                             *net.bottom_vecs()[distance_index][0],
                             *net.bottom_vecs()[parity_index][0], *net.top_vecs()[last][0]);
  return kLayerCount;
}

template int ForwardFusedEmbeddingLoss(Net<float>&, int, const vector<int>&);
template int ForwardFusedEmbeddingLoss(Net<double>&, int, const vector<int>&);

}  // namespace caffe
