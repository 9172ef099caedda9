// Runs every CPU kernel on fixed inputs, and writes the results to standard output as doubles.
#include <cstdio>
#include <vector>

#include "cpu/dispatch.hpp"
#include "random.hpp"

using namespace segaware;

template <typename T>
struct KernelRunner {
  static constexpr int kSize = 1 << 19;
  const CpuTable<T>& cpu = Cpu<T>();
  std::vector<T> x = GenerateNoise(1), g = GenerateNoise(2), w = GenerateNoise(3),
                 labels = GenerateNoise(4);
  std::vector<T> d = GenerateNoise(5), mask = GenerateNoise(6), a = GenerateNoise(7),
                 b = GenerateNoise(8);

  static std::vector<T> GenerateNoise(int key) {
    std::vector<T> values(kSize);
    for (int i = 0; i < kSize; ++i) values[i] = T(RandomBits(key, i) % 129) / 64 - 1;
    return values;
  }

  // Each result is its length, the size of its type, and its entries.
  static void WriteResult(const std::vector<T>& values, Index count) {
    std::vector<double> wide{double(count), sizeof(T)};
    wide.insert(wide.end(), values.begin(), values.begin() + count);
    std::fwrite(wide.data(), sizeof(double), wide.size(), stdout);
  }

  void RunConvolution(const Convolution& shape, const T* m) {
    const Window& window = shape.window;
    cpu.convolve(shape, x.data(), m, w.data(), g.data(), a.data());
    WriteResult(a, shape.images * shape.filters * window.outputs());
    cpu.convolve_backward(shape, x.data(), m, w.data(), g.data(),
                          {a.data(), m ? b.data() : nullptr, nullptr, nullptr});
    WriteResult(a, shape.images * shape.channels * window.inputs());
    if (m) WriteResult(b, shape.images * window.taps() * window.outputs());
    cpu.convolve_backward(shape, x.data(), m, w.data(), g.data(),
                          {nullptr, nullptr, a.data(), b.data()});
    WriteResult(a, shape.filters * shape.channels / shape.groups * window.taps());
    WriteResult(b, shape.filters);
  }

  void RunWindowedKernels(const Window& window, Norm norm, Normalization normalization) {
    const Windows windows{window, 2, 10};
    const Masking masking{window, 2, normalization, norm == Norm::kL2};
    const Convolution shape{window, 2, 10, 22, 2};
    const Index entries = 2 * window.taps() * window.outputs(), inputs = 20 * window.inputs();
    const T hardness = 0.25;
    cpu.distances(windows, norm, x.data(), d.data());
    cpu.mask(masking, &hardness, d.data(), mask.data());
    WriteResult(mask, entries);
    RunConvolution(shape, mask.data());
    RunConvolution({window, 2, 10, 7, 1}, mask.data());
    cpu.mask_backward(masking, &hardness, d.data(), mask.data(), b.data(), nullptr);
    cpu.distances_backward(windows, norm, x.data(), d.data(), b.data(), a.data());
    WriteResult(a, inputs);

    const std::vector<T> hardnesses(22, hardness);
    const PerFilter<T> operands{shape, masking, x.data(), d.data(), hardnesses.data(), w.data()};
    cpu.convolve_per_filter(operands, nullptr, a.data());
    WriteResult(a, 44 * window.outputs());
    cpu.convolve_per_filter_backward(operands, g.data(), a.data(), b.data(), nullptr, nullptr);
    WriteResult(a, inputs);
    WriteResult(b, entries);

    cpu.parities({window, 2, 1}, 2, labels.data(), a.data());
    const Hinge hinge{2, entries / 2, 0.3, 7.7};
    ByParity sums[2], counts[2];
    cpu.hinge(hinge, d.data(), a.data(), sums, counts);
    WriteResult({T(sums[1].same), T(sums[1].different), T(counts[1].same)}, 3);
    cpu.hinge_backward(hinge, d.data(), a.data(), counts, b.data());
    WriteResult(b, entries);
    if (!window.keeps_size()) return;
    cpu.sum_embedding_hinges(windows, norm, hinge, 2, x.data(), labels.data(), sums, counts);
    WriteResult({T(sums[1].same), T(sums[1].different), T(counts[1].same)}, 3);
    cpu.filter(windows, x.data(), mask.data(), a.data());
    cpu.filter_backward_data(windows, mask.data(), a.data(), b.data());
    WriteResult(b, inputs);
    cpu.filter_backward_mask(windows, x.data(), g.data(), false, a.data());
    WriteResult(a, entries);
  }

  void RunUnpooling(const Pooling& pooling) {
    const Index inputs = pooling.planes * pooling.window.inputs();
    const Index outputs = pooling.planes * pooling.outputs();
    cpu.norm_pool(pooling, x.data(), d.data(), mask.data());
    cpu.unpool(pooling, d.data(), mask.data(), a.data());
    WriteResult(a, inputs);
    cpu.unpool_backward(pooling, w.data(), mask.data(), g.data(), a.data(), b.data());
    cpu.norm_pool_backward(pooling, x.data(), a.data(), b.data(), d.data());
    WriteResult(d, inputs);

    std::vector<int> positions(outputs);
    cpu.max_pool(pooling, x.data(), a.data(), positions.data());
    std::vector<T> indices(positions.begin(), positions.end());
    cpu.unpool_indexed(pooling, indices.data(), a.data(), b.data());
    cpu.unpool_indexed_backward(pooling, indices.data(), b.data(), a.data());
    WriteResult(a, outputs);
    indices[17] = 0;
    WriteResult({T(cpu.last_stray_index(pooling, indices.data()))}, 1);
  }

  void RunOtherKernels() {
    const Pooling pooling{{{13, 3, 2, 1}, {19, 3, 2, 1}}, 3, 7, 10};
    std::vector<int> positions(210);
    cpu.max_pool(pooling, x.data(), a.data(), positions.data());
    cpu.max_pool_backward(pooling, positions.data(), a.data(), b.data());
    WriteResult(b, 741);
    cpu.average_pool(pooling, x.data(), a.data());
    cpu.average_pool_backward(pooling, a.data(), b.data());
    WriteResult(b, 741);
    const Resampling resampling{3, {5, 11, 0, 4, 10}, {7, 23, 0, 6, 22}};
    cpu.resample(resampling, x.data(), a.data());
    cpu.resample_backward(resampling, a.data(), b.data());
    WriteResult(b, 105);
    const Classification classes{2, 5, 37, true, 2};
    WriteResult({T(cpu.softmax_loss(classes, x.data(), labels.data(), nullptr, a.data()).loss)}, 1);
    cpu.softmax_loss_backward(classes, a.data(), labels.data(), nullptr, 1, b.data());
    cpu.softmax_backward(classes, a.data(), b.data());
    WriteResult(b, 370);
    cpu.rectify(1001, 0.25, x.data(), g.data(), a.data());
    cpu.dropout({7, 143, 1, 2, 1u << 30, 2}, a.data(), a.data());
    WriteResult(a, 1001);
    std::vector<T> first_moments(1001), second_moments(1001);
    for (T* moments : {second_moments.data(), static_cast<T*>(nullptr)}) {
      cpu.update_parameters({1001, 0.5, 0.25, 0.125, 0.75, 0.875, 0.5}, a.data(), b.data(),
                            first_moments.data(), moments);
      WriteResult(a, 1001);
    }
    for (const bool transposed : {false, true}) {
      cpu.gemm(23, 41, 35, 2, {x.data(), 50, transposed}, {w.data(), 50, !transposed}, 0, a.data(),
               41);
      cpu.gemv(23, 35, 2, {x.data(), 50, transposed}, g.data(), 1, a.data());
      WriteResult(a, 23 * 41);
    }
    WriteResult({cpu.dot(999, x.data(), g.data()), cpu.absolute_sum(999, x.data())}, 2);
  }

  // One shape for each algorithm of the plain convolution.
  void RunConvolutionAlgorithms() {
    RunConvolution({{{19, 3, 1, 1}, {21, 3, 1, 1}}, 2, 5, 5, 5}, nullptr);  // Depthwise.
    RunConvolution({{{19, 3, 2, 1}, {21, 3, 2, 1}}, 2, 5, 5, 5}, nullptr);  // Depthwise, strided.
    RunConvolution({{{7}, {7}}, 3, 270, 37, 1}, nullptr);                   // Pointwise.
    RunConvolution({{{9, 3, 1, 6, 6}, {8, 3, 1, 6, 6}}, 2, 70, 50, 1}, nullptr);  // Tapwise.
    RunConvolution({{{30, 7, 2, 3}, {41, 7, 2, 3}}, 2, 3, 20, 1}, nullptr);       // Phased.
    RunConvolution({{{8, 3, 1, 1}, {8, 3, 1, 1}}, 4, 70, 75, 1}, nullptr);  // Winograd, few tiles.
  }

  void RunChannelKernels() {
    const ChannelLayout layout{2, 5, 64};
    std::vector<T> mean(5), inverse_deviation(5), sums(11, 1);
    cpu.compute_statistics(layout, {false, 0.5, 0.125, &sums[0], &sums[5], &sums[10]}, x.data(),
                           mean.data(), inverse_deviation.data());
    WriteResult(sums, 11);
    const ChannelTransform<T> transform{mean.data(), inverse_deviation.data(), w.data(), g.data(),
                                        0.25};
    cpu.transform_channels(layout, transform, x.data(), nullptr, a.data());
    WriteResult(a, 640);
    cpu.transform_channels_backward(layout, transform, true, x.data(), w.data(), g.data(),
                                    {a.data(), nullptr, &sums[0], &sums[5]});
    WriteResult(a, 640);
    WriteResult(sums, 10);
    cpu.convolve_and_transform({{{128}, {128}}, 1, 3, 5, 1}, x.data(), nullptr, w.data(), nullptr,
                               transform, b.data(), a.data());
    WriteResult(a, 5 * 128 * 128);
    WriteResult(b, 5 * 128 * 128);
    const WeightedSum<T> sum{1001, {1, -0.5}, 0.25};
    cpu.weighted_sum(sum, x.data(), g.data(), a.data());
    cpu.weighted_sum_backward(sum, w.data(), a.data(), nullptr, b.data());
    WriteResult(b, 1001);
  }

  void Run() {
    for (T& label : labels) label = int(2 * label + 2);
    RunWindowedKernels({{25, 3, 1, 1}, {23, 3, 1, 1}}, Norm::kL1, Normalization::kMean);
    RunWindowedKernels({{9, 5, 1, 4, 2}, {14, 3, 1, 3, 3}}, Norm::kL2, Normalization::kSum);
    RunWindowedKernels({{12, 4, 3, 4}, {29, 3, 2, 1}}, Norm::kSquaredL2, Normalization::kNone);
    // Large enough for Winograd's method.
    RunConvolution({{{41, 3, 1, 1}, {45, 3, 1, 1}}, 1, 66, 65, 1}, nullptr);
    RunUnpooling({{{13, 3, 2, 1}, {19, 3, 2, 1}}, 3, 7, 10});
    RunUnpooling({{{9, 2, 1, 0}, {23, 4, 3, 2}}, 2, 8, 9});
    RunOtherKernels();
    RunConvolutionAlgorithms();
    RunChannelKernels();
  }
};

int main() {
  KernelRunner<float>().Run();
  KernelRunner<double>().Run();
}
