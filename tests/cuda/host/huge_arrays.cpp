// Runs each kernel on a batch whose arrays pass 2^32 entries, and checks that the last image's
// results equal those of a batch of one. The rest of the batch is address space that is never
// backed by memory: the harness skips its blocks. Prints the name of each kernel that passes.
#include <sys/mman.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "cuda_runtime.h"
#include "kernels.hpp"

using namespace segaware;

namespace {

constexpr int kSize = 32, kPixels = kSize * kSize, kChannels = 8, kTaps = 9;
constexpr int kWeights = kChannels * kChannels * kTaps;
constexpr int kHugeBatch = (Index{1} << 32) / (kChannels * kPixels) + 2;
constexpr Window kWindow{{kSize, 3, 1, 1, 1}, {kSize, 3, 1, 1, 1}};
const Kernels<float>& kernels = GpuKernels<float>();

// The arrays of one call: `planes` for each image, or `count` numbers for the whole batch. Only
// their last image is filled, or compared.
class Batch {
 public:
  explicit Batch(int images) : images(images) {}

  float* AddInput(int planes, int count = 0) {
    const auto [data, last, size] = Map(planes, count);
    std::generate_n(last, size, [&] { return float(random_() % 3); });
    return data;
  }

  float* AddOutput(int planes, int count = 0) {
    return outputs_.emplace_back(Map(planes, count)).data;
  }

  float* AddInOut(int planes) {
    float* data = AddOutput(planes);
    std::generate_n(outputs_.back().last, outputs_.back().size, [&] { return random_() % 3; });
    return data;
  }

  PerFilter<float> MakePerFilterOperands() {
    return {
        convolution,          masking, AddInput(kChannels), AddInput(kTaps), AddInput(0, kChannels),
        AddInput(0, kWeights)};
  }

  ChannelTransform<float> MakeTransform() {
    return {AddInput(0, kChannels), AddInput(0, kChannels), AddInput(0, kChannels),
            AddInput(0, kChannels), 0.5};
  }

  std::vector<float> CollectResults() const {
    std::vector<float> all = sums;
    for (const Array& array : outputs_) all.insert(all.end(), array.last, array.last + array.size);
    return all;
  }

  const int images;
  const Windows windows{kWindow, images, kChannels};
  const Masking masking{kWindow, images, Normalization::kMean, false};
  const Convolution convolution{kWindow, images, kChannels, kChannels, 1};
  const Convolution depthwise{kWindow, images, kChannels, kChannels, kChannels};
  const ChannelLayout layout{images, kChannels, kPixels};
  const WeightedSum<float> weighted_sum{Index{images} * kChannels * kPixels, {2, -1}, 0.5};
  const Hinge hinge{images, kTaps * kPixels, 0.5, 2};
  const Classification classes{images, kChannels, kPixels, true, 0};
  const ResampledAxis zoom{kSize, kSize, 1, 1, 2};
  const Resampling resampling{Index{images} * kChannels, zoom, zoom};
  const Pooling pooling{kWindow, Index{images} * kChannels, kSize, kSize};
  std::vector<float> sums;

 private:
  struct Array {
    float *data, *last;
    int size;
  };

  Array Map(int planes, int count) const {
    const Index last_image_offset = Index{images - 1} * planes * kPixels;
    const int size = planes * kPixels + count;
    void* data = mmap(nullptr, (last_image_offset + size) * sizeof(float), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) throw std::bad_alloc();
    return {static_cast<float*>(data), static_cast<float*>(data) + last_image_offset, size};
  }

  std::mt19937 random_;
  std::vector<Array> outputs_;
};

using Call = void (*)(Batch&);

// A new thread has new scratch memory, with nothing left in it by an earlier call.
std::vector<float> Run(Call call, int images, host::Skipping* skipping) {
  Batch batch(images);
  host::skipping = skipping;
  std::thread([&] { call(batch); }).join();
  return batch.CollectResults();
}

void Check(const char* name, Call call) {
  const std::vector<float> expected = Run(call, 1, nullptr);
  host::Skipping skip_all{0, LONG_MAX, 0};
  Run(call, kHugeBatch, &skip_all);
  host::Skipping skip_to_end{0, skip_all.steps - 24, 512};
  const std::vector<float> last = Run(call, kHugeBatch, &skip_to_end);
  const auto close = [](float a, float b) { return fabs(a - b) <= 1e-5 * (1 + fabs(a)); };
  const bool computed =
      std::any_of(expected.begin(), expected.end(), [](float x) { return x != 0; });
  if (computed && std::equal(expected.begin(), expected.end(), last.begin(), close))
    std::puts(name);
}

}  // namespace

#define CHECK(kernel, ...) Check(#kernel, [](Batch& b) { kernels.kernel(__VA_ARGS__); })

int main() {
  setenv("SEGAWARE_GPU_PANEL_BYTES", "2000000", true);
  constexpr int C = kChannels, K = kTaps;
  CHECK(distances, b.windows, Norm::kL2, b.AddInput(C), b.AddOutput(K));
  CHECK(distances_backward, b.windows, Norm::kL2, b.AddInput(C), b.AddInput(K), b.AddInput(K),
        b.AddOutput(C));
  CHECK(parities, b.windows, 0, b.AddInput(1), b.AddOutput(K));
  Check("hinge", [](Batch& b) {
    std::vector<ByParity> sums(b.images), counts(b.images);
    kernels.hinge(b.hinge, b.AddInput(K), b.AddInput(K), sums.data(), counts.data());
    b.sums = {float(sums.back().same), float(sums.back().different), float(counts.back().same)};
  });
  CHECK(hinge_backward, b.hinge, b.AddInput(K), b.AddInput(K),
        std::vector(b.images, ByParity{1, 2}).data(), b.AddOutput(K));
  static const float hardness = 0.5;
  CHECK(mask, b.masking, &hardness, b.AddInput(K), b.AddOutput(K));
  CHECK(mask_backward, b.masking, &hardness, b.AddInput(K), b.AddInput(K), b.AddInOut(K),
        b.AddOutput(0, 1));
  CHECK(convolve, b.convolution, b.AddInput(C), b.AddInput(K), b.AddInput(0, kWeights),
        b.AddInput(0, C), b.AddOutput(C));
  CHECK(convolve_backward, b.convolution, b.AddInput(C), b.AddInput(K), b.AddInput(0, kWeights),
        b.AddInput(C),
        {b.AddOutput(C), b.AddOutput(K), b.AddOutput(0, kWeights), b.AddOutput(0, C)});
  CHECK(convolve_per_filter, b.MakePerFilterOperands(), b.AddInput(0, C), b.AddOutput(C));
  CHECK(convolve_per_filter_backward, b.MakePerFilterOperands(), b.AddInput(C), b.AddOutput(C),
        b.AddOutput(K), b.AddOutput(0, kWeights), b.AddOutput(0, C));
  CHECK(filter, b.windows, b.AddInput(C), b.AddInput(K), b.AddOutput(C));
  CHECK(filter_backward_data, b.windows, b.AddInput(K), b.AddInput(C), b.AddOutput(C));
  CHECK(filter_backward_mask, b.windows, b.AddInput(C), b.AddInput(C), true, b.AddInOut(K));
  CHECK(resample, b.resampling, b.AddInput(C), b.AddOutput(C));
  CHECK(resample_backward, b.resampling, b.AddInput(C), b.AddOutput(C));
  CHECK(softmax, b.classes, b.AddInput(C), b.AddOutput(C));
  CHECK(softmax_backward, b.classes, b.AddInput(C), b.AddInOut(C));
  CHECK(axpby, Index{b.images} * C * kPixels, 2, b.AddInput(C), 3, b.AddInOut(C));
  Check("softmax_loss", [](Batch& b) {
    b.sums = {
        float(kernels.softmax_loss(b.classes, b.AddInput(C), b.AddInput(1), nullptr, b.AddOutput(C))
                  .loss)};
  });
  CHECK(softmax_loss_backward, b.classes, b.AddInput(C), b.AddInput(1), nullptr, 1, b.AddOutput(C));
  Check("sum_overlaps", [](Batch& b) {
    std::vector<ClassOverlap> overlaps(b.images * C);
    kernels.sum_overlaps(b.classes, b.AddInput(C), b.AddInput(1), overlaps.data());
    const ClassOverlap& overlap = overlaps[(b.images - 1) * C + 1];
    b.sums = {float(overlap.intersection), float(overlap.predicted), float(overlap.labeled)};
  });
  CHECK(sum_overlaps_backward, b.classes, b.AddInput(1),
        std::vector(b.images * C, ClassOverlap{1, 2, 0}).data(), b.AddOutput(C));
  CHECK(dropout, {b.images, C * kPixels, 7, kHugeBatch - b.images, 1U << 31, 2}, b.AddInput(C),
        b.AddOutput(C));
  CHECK(norm_pool, b.pooling, b.AddInput(C), b.AddOutput(C), b.AddOutput(C * K));
  CHECK(norm_pool_backward, b.pooling, b.AddInput(C), b.AddInput(C), b.AddInput(C * K),
        b.AddOutput(C));
  CHECK(unpool, b.pooling, b.AddInput(C), b.AddInput(C * K), b.AddOutput(C));
  CHECK(unpool_backward, b.pooling, b.AddInput(C), b.AddInput(C * K), b.AddInput(C), b.AddOutput(C),
        b.AddOutput(C * K));
  Check("last_stray_index", [](Batch& b) {
    b.sums = {
        float(b.pooling.planes * kPixels - kernels.last_stray_index(b.pooling, b.AddInput(C)))};
  });
  CHECK(unpool_indexed, b.pooling, b.AddInput(C), b.AddInput(C), b.AddOutput(C));
  CHECK(unpool_indexed_backward, b.pooling, b.AddInput(C), b.AddInput(C), b.AddOutput(C));
  // Each plane is a channel of its own, so the last image's statistics do not depend on the batch.
  Check("compute_statistics", [](Batch& b) {
    const int channel_count = b.images * C;
    std::vector<float> mean_sum(channel_count), variance_sum(channel_count), mean(channel_count),
        inverse_deviation(channel_count);
    float weight_sum = 0;
    kernels.compute_statistics(
        {1, channel_count, kPixels},
        {false, 0.5, 1e-5, mean_sum.data(), variance_sum.data(), &weight_sum}, b.AddInput(C),
        mean.data(), inverse_deviation.data());
    b.sums = {mean.back(), inverse_deviation.back(), variance_sum.back()};
  });
  CHECK(transform_channels, b.layout, b.MakeTransform(), b.AddInput(C), b.AddOutput(C),
        b.AddOutput(C));
  CHECK(transform_channels_backward, b.layout, b.MakeTransform(), false, b.AddInput(C),
        b.AddInput(C), b.AddInput(C),
        {b.AddOutput(C), b.AddOutput(C), b.AddOutput(0, C), b.AddOutput(0, C)});
  CHECK(convolve_and_transform, b.depthwise, b.AddInput(C), nullptr, b.AddInput(0, C * K),
        b.AddInput(0, C), b.MakeTransform(), b.AddOutput(C), b.AddOutput(C));
  CHECK(weighted_sum, b.weighted_sum, b.AddInput(C), b.AddInput(C), b.AddOutput(C));
  CHECK(weighted_sum_backward, b.weighted_sum, b.AddInput(C), b.AddInOut(C), b.AddOutput(C),
        b.AddOutput(C));
}
