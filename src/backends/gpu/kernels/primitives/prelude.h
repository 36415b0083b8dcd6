// Included ahead of every kernel source. The sources are plain C++, compiled in clang's HIP or CUDA mode
// without any SDK header; this makes every function after it, shared headers too, a device function.
#pragma once

#pragma clang force_cuda_host_device begin
