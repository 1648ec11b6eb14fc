#version 450
// One sum for each 256 numbers.
layout(local_size_x = 256) in;
layout(push_constant) uniform Scalars { int n; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Sums { float sums[]; };
shared float partial[256];

void main() {
  uint t = gl_LocalInvocationID.x, i = gl_GlobalInvocationID.x;
  partial[t] = i < n ? x[i] : 0.0;
  for (uint step = 128; step > 0; step /= 2) {
    barrier();
    if (t < step) partial[t] += partial[t + step];
  }
  if (t == 0) sums[gl_WorkGroupID.x] = partial[0];
}
