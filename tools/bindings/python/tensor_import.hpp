// Borrows other libraries' tensors through DLPack, and refuses by name those that do not fit.
#pragma once

#include <dlpack.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <vector>

#include "draftgraph/matrix.hpp"
#include "draftgraph/rank.hpp"
#include "draftgraph/tensor.hpp"

namespace draftgraph::python {

// The tensors of one call, which goes to `stream`. Borrowing one needs Python's lock.
class TensorImport {
 public:
  TensorImport(const Rank& rank, StreamView stream);

  // For both, None is the empty matrix. A column is [n] or [n, 1].
  Matrix column(const char* name, nanobind::handle tensor);
  // [..., columns], where the leading axes make one run of rows. If `requests` is given, and more
  // than one of those axes is longer than 1, the first of them must be that long.
  Matrix rows(const char* name, nanobind::handle tensor, int requests = 0);
  // The same two, for a tensor that the library will write to.
  Matrix written_column(const char* name, nanobind::handle tensor);
  Matrix written_rows(const char* name, nanobind::handle tensor);
  // To be written, with a row for each index of the first axis, whatever axes follow.
  Matrix written_pages(const char* name, nanobind::handle tensor);
  // A column or rows, whichever its axes allow.
  Matrix list(const char* name, nanobind::handle tensor);
  // Of any type and shape, and on the host too.
  Tensor dense(const char* name, nanobind::handle tensor);

  // Anything else that the call needs until it has run.
  void hold(std::shared_ptr<void> object) { unordered_.push_back(std::move(object)); }

  StreamView stream() const noexcept { return stream_; }
  // No event from outside may enter a capture, so there the replay is what has to be ordered.
  bool is_captured() const noexcept { return is_captured_; }
  // The stream that the tensors are being made on, if it is another, which the call must wait for.
  const std::optional<StreamView>& producer() const noexcept { return producer_; }
  // Those whose memory could be used again before the call has run.
  std::vector<std::shared_ptr<void>> take_unordered() noexcept { return std::move(unordered_); }

 private:
  struct Borrowed {
    DLTensor layout;
    std::shared_ptr<void> owner;
    bool is_writable = true;  // not if it is read-only, or only a copy
  };

  Borrowed borrow(const char* name, nanobind::handle tensor, bool may_be_on_host = false);
  Borrowed borrow_to_write(const char* name, nanobind::handle tensor);
  std::optional<Borrowed> borrow_directly(nanobind::handle tensor);
  Borrowed borrow_by_protocol(nanobind::handle tensor, DLDevice device);
  void expect_device(const char* name, DLDevice device) const;
  Matrix as_column(const char* name, const Borrowed& borrowed) const;
  Matrix as_rows(const char* name, const Borrowed& borrowed, int requests) const;
  Matrix as_matrix(const char* name, const Borrowed& tensor, int row_axes) const;

  const Rank& rank_;
  StreamView stream_;
  bool is_captured_;
  std::optional<StreamView> producer_;
  std::vector<std::shared_ptr<void>> unordered_;
};

}  // namespace draftgraph::python
