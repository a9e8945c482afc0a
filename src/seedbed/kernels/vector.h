// Vectors of floats, as wide as the processor's registers, and arithmetic on runs of them.
#pragma once

#include <cstring>

#include "kernel.h"

#if !defined(__AVX2__) || !defined(__FMA__)
#error "The kernels need a processor with AVX2 or AVX-512."
#endif

// The tests set it, to run the wider form on a narrower processor.
#ifndef LANES
#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

using Vector = float __attribute__((vector_size(4 * LANES)));
using Integers = int32_t __attribute__((vector_size(4 * LANES)));

INLINE Vector splat(float x) { return x - Vector{}; }

INLINE Integers lane_numbers() {
  Integers numbers{};
  UNROLLED for (int lane = 0; lane < LANES; ++lane) numbers[lane] = lane;
  return numbers;
}

INLINE Vector load(const float* from) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

INLINE void store(float* to, Vector x) { std::memcpy(to, &x, sizeof x); }

// These two touch only the first `count` values, if that is less than a vector. The other lanes
// are loaded as zeros. They use the compilers' built-ins, since <immintrin.h> is slow to compile.
INLINE Vector load(const float* from, Index count) {
  if (__builtin_expect(count >= LANES, 1)) return load(from);
#if LANES == 8
  return __builtin_ia32_maskloadps256((const Vector*)from, lane_numbers() < int32_t(count));
#elif defined(__AVX512F__)
  return __builtin_ia32_loadups512_mask(from, Vector{}, (1 << count) - 1);
#else
  Vector x{};
  std::memcpy(&x, from, count * sizeof(float));
  return x;
#endif
}

INLINE void store(float* to, Vector x, Index count) {
  if (__builtin_expect(count >= LANES, 1)) return store(to, x);
#if LANES == 8
  __builtin_ia32_maskstoreps256((Vector*)to, lane_numbers() < int32_t(count), x);
#elif defined(__AVX512F__)
  __builtin_ia32_storeups512_mask(to, x, (1 << count) - 1);
#else
  std::memcpy(to, &x, count * sizeof(float));
#endif
}

// Keeps the first `count` lanes, and sets the others to `rest`.
INLINE Vector first_lanes(Vector x, Index count, float rest = 0) {
  if (__builtin_expect(count >= LANES, 1)) return x;
  return lane_numbers() < int32_t(count) ? x : splat(rest);
}

INLINE float sum_of(Vector x) {
  float lanes[LANES];
  store(lanes, x);
  UNROLLED for (int half = LANES / 2; half; half /= 2)
      UNROLLED for (int lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  return lanes[0];
}

INLINE Vector square_root(Vector x) {
#if LANES == 8 && !defined(__clang__)
  return __builtin_ia32_sqrtps256(x);
#else
  for (int lane = 0; lane < LANES; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

// Is within 2e-7 of e^x. It gives 0 below -87, stops growing at 88, and keeps a NaN.
INLINE Vector exponential(Vector x) {
  Vector bounded = x > 88.f ? splat(88) : x;
  // Adding 1.5 * 2^23 rounds to a whole number, which is then in the lowest bits.
  Vector shifted = bounded * 1.44269504f + 12582912.f, power = shifted - 12582912.f;
  Vector rest = bounded - power * 0.693359375f + power * 2.12194440e-4f;  // ln 2, in two parts.
  Vector series = rest * (1.f / 5040) + 1.f / 720;
  series = ((series * rest + 1.f / 120) * rest + 1.f / 24) * rest + 1.f / 6;
  series = ((series * rest + 0.5f) * rest + 1.f) * rest + 1.f;
  return x < -87.f ? Vector{} : series * (Vector)(((Integers)shifted << 23) + (127 << 23));
}

INLINE void clear(float* to, Index count) { std::memset(to, 0, count * sizeof(float)); }

INLINE void copy(float* to, const float* from, Index count) {
  for (Index i = 0; i < count; i += LANES) store(to + i, load(from + i, count - i), count - i);
}

INLINE void add(float* to, const float* from, Index count, float factor = 1) {
  for (Index i = 0; i < count; i += LANES)
    store(to + i, load(to + i, count - i) + factor * load(from + i, count - i), count - i);
}

INLINE float dot(const float* a, const float* b, Index count) {
  Vector even{}, odd{};
  Index i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    even += load(a + i) * load(b + i);
    odd += load(a + i + LANES) * load(b + i + LANES);
  }
  for (; i < count; i += LANES) even += load(a + i, count - i) * load(b + i, count - i);
  return sum_of(even + odd);
}

// Sets `to` to the sum of `count` rows that are `stride` apart, in their order.
inline void sum_rows(float* to, const float* rows, Index count, Index width, Index stride) {
  clear(to, width);
  for (Index row = 0; row < count; ++row) add(to, rows + row * stride, width);
}
