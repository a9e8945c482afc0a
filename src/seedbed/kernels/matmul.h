#pragma once

#include "kernel.h"

// A view of rows that are `stride` floats apart, or of their transpose.
struct Matrix {
  float* data;
  Index stride;
  bool is_transposed = false;

  float* at(Index row, Index column) const {
    return data + (is_transposed ? column * stride + row : row * stride + column);
  }
  Matrix from(Index row, Index column) const { return {at(row, column), stride, is_transposed}; }
  Matrix transposed() const { return {data, stride, !is_transposed}; }
};

// Describes `result = left @ right`, for operands of `rows` x `depth` and `depth` x `columns`.
struct Product {
  Matrix result, left, right;
  Index rows, depth, columns;
  // Whether it is added to what `result` holds.
  bool accumulates = false;
  // If set, a row that is added to every row of the result.
  const float* bias = nullptr;
};

// Computes the product, on all threads unless it is called inside a task.
void multiply(const Product& product);
