// run_net NET.prototxt [WEIGHTS.caffemodel]: one forward pass, and each output's mean magnitude.
#include <caffe/caffe.hpp>
#include <iostream>

int main(int argc, char** argv) {
  caffe::GlobalInit(&argc, &argv);
  try {
    REQUIRE(argc == 2 || argc == 3) << "usage: run_net NET.prototxt [WEIGHTS.caffemodel]";
    caffe::Net<float> net(argv[1], caffe::TEST);
    if (argc == 3) net.CopyTrainedLayersFrom(argv[2]);
    net.Forward();
    for (const int output : net.output_blob_indices()) {
      const caffe::Blob<float>& blob = *net.blobs()[output];
      std::cout << net.blob_names()[output] << " " << blob.shape_string() << ": "
                << blob.asum_data() / blob.count() << "\n";
    }
  } catch (const caffe::Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
