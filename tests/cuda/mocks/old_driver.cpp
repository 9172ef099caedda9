// A libcuda.so.1 for CUDA 11.4, which is older than any runtime that we build with.
extern "C" int cuDriverGetVersion(int* version) {
  *version = 11040;
  return 0;
}
