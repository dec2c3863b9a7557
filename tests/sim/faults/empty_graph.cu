// A worker thread launches the step on a stream of its own, so the capture records nothing.
#include <thread>

#include "fault.cuh"

int main(int count, char** arguments) {
  read_arguments(count, arguments);
  cudaStream_t stream = new_stream();
  cudaStream_t workers = fixed ? stream : new_stream();
  float* buffer = new_buffer();
  const auto step = [&] { scale<<<1, kCount, 0, workers>>>(buffer, buffer, kCount); };

  replay(capture(stream, [&] { std::thread(step).join(); }), stream);
}
