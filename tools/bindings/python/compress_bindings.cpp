#include "bindings/python/compress_bindings.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/gil.hpp"
#include "bindings/python/ordered_rank.hpp"
#include "compress/compression.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

// The two factors, or two nulls, and the error.
auto factorise_tensor(OrderedRank& rank, nb::handle weight, Compressor method, int count,
                      double max_error, nb::handle inputs, nb::handle covariance) {
  TensorImport tensors(*rank.rank(), rank.rank()->stream());
  const Matrix dense = tensors.rows("weight", weight);
  const LowRankOptions options{method, count, max_error, tensors.rows("inputs", inputs),
                               tensors.rows("covariance", covariance)};
  const GilRelease released;
  rank.enqueue(tensors, [] {});
  const Factors factors = factorise(*rank.rank(), dense, options);
  const auto lend = [](const Matrix& factor) {
    return factor.empty() ? nullptr : make_shared_without_gil<Matrix>(factor);
  };
  return std::tuple(lend(factors.left), lend(factors.right), factors.error);
}

}  // namespace

void bind_compression(nb::module_& module) {
  nb::enum_<Compressor>(module, "Compressor")
      .value("DIRECT_SVD", Compressor::DirectSvd)
      .value("SVD_LINEAR", Compressor::SvdLinear)
      .value("ACTIVATION_SVD", Compressor::ActivationSvd);
  module.def("factorise", &factorise_tensor, "rank"_a, "weight"_a.none(), "method"_a, "count"_a,
             "max_error"_a, "inputs"_a.none(), "covariance"_a.none());
  nb::class_<FactoredMatrix>(module, "FactoredMatrix")
      .def_ro("rows", &FactoredMatrix::rows)
      .def_ro("columns", &FactoredMatrix::columns)
      .def_ro("rank", &FactoredMatrix::rank)
      .def_ro("error", &FactoredMatrix::error);
  nb::class_<Compression, Checkpoint>(module, "Compression")
      .def(
          "__init__",
          [](Compression* self, const RankGroup& group, const std::filesystem::path& folder,
             Compressor method, int rank, double max_error, int shortlist,
             std::set<std::string> parts, std::string config) {
            new (self) Compression(
                group.rank(0), folder,
                {method, rank, max_error, shortlist, std::move(parts), std::move(config)});
          },
          "group"_a, "folder"_a, "method"_a, "rank"_a, "max_error"_a, "shortlist"_a, "parts"_a,
          "config_override"_a)
      .def_prop_ro("keys", &Compression::keys)
      .def_prop_ro("shortlist", &Compression::shortlist)
      .def("factor", &Compression::factor, "key"_a, WithoutGil())
      .def("save", &Compression::save, "folder"_a, WithoutGil());
}

}  // namespace draftgraph::python
