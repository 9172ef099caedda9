// The kernels as they ship, compiled against this directory's CUDA.
#include "cuda/runtime.cpp"
#include "cuda/table.cu"
