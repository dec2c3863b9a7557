#pragma once

#include <memory>
#include <span>
#include <vector>

#include "draftgraph/matrix.hpp"

namespace draftgraph::test::reference {

// A snapshot of a device matrix. It keeps the stored type, since an LM head in doubles is 5 GB.
class HostMatrix {
 public:
  HostMatrix() = default;
  HostMatrix(Rank& rank, const Matrix& matrix);

  std::span<const std::byte> bytes() const { return {bytes_.get(), size_}; }
  void read(int row, int first_column, std::span<double> values) const;
  std::vector<double> row(int row) const;
  double at(int row, int column) const;
  bool has_same_row(const HostMatrix& other, int row) const;

  DType dtype = DType::F32;
  int rows = 0;
  int columns = 0;

 private:
  const std::byte* address(int row, int column) const;

  int stride_ = 0;
  std::size_t size_ = 0;
  std::shared_ptr<std::byte[]> bytes_;
};

}  // namespace draftgraph::test::reference
