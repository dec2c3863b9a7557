#include "cache/lent_pages.hpp"

#include <bit>
#include <tuple>

#include "common/arguments.hpp"
#include "common/limits.hpp"
#include "memory/packing.hpp"

namespace draftgraph {
namespace {

void check_table(const PageTerms& terms, std::string_view name, const Matrix& table) {
  Argument(terms.rank, name, table).of_type({DType::I32}).of_shape(terms.slots, Argument::kAny);
  expect_within(concat(name, "'s column count"), table.columns, 1,
                2 * kMaxContext / terms.layout.page_tokens());
}

void check_pool(const PageTerms& terms, std::string_view name, const Matrix& pool, int pages,
                int elements) {
  Argument(terms.rank, name, pool)
      .of_type({terms.dtype})
      .of_shape(pages, elements)
      .with_aligned_rows();
}

// Matrices with one stride may be different columns of one pool.
bool overlap(const Matrix& one, const Matrix& other) {
  const auto begin = [](const Matrix& of) {
    return std::bit_cast<std::uintptr_t>(of.buffer.data());
  };
  const auto stride = [](const Matrix& of) { return size_of(of.dtype) * of.stride; };
  const auto width = [](const Matrix& of) { return size_of(of.dtype) * of.columns; };
  const auto& [low, high] =
      begin(one) <= begin(other) ? std::tie(one, other) : std::tie(other, one);
  const std::size_t distance = begin(high) - begin(low);
  if (distance >= stride(low) * (low.rows - 1) + width(low)) return false;
  if (stride(low) != stride(high) || stride(low) == 0) return true;
  const std::size_t column = distance % stride(low);
  return column < width(low) || column + width(high) > stride(low);
}

void check_stamps(const PageTerms& terms, const LayerPages& pages) {
  if (pages.block_tables.size() > 1)
    fail(ErrorCode::InvalidInput, "stamps need one block table for all layers");
  for (const Matrix& pool : pages.layers) {
    Argument(terms.rank, "stamps", pages.stamps).of_type({DType::I32}).of_shape(pool.rows, 1);
    if (overlap(pool, pages.stamps)) fail(ErrorCode::InvalidInput, "stamps overlaps the pages");
  }
  if (pages.stamps.stride == 0 && pages.stamps.rows > 1)
    fail(ErrorCode::InvalidInput, "stamps has a stride of 0, but each page needs its own");
}

void check_layers(const PageTerms& terms, const LayerPages& pages) {
  const std::vector<Matrix>& pools = pages.layers;
  const kernels::CacheSpec cache = terms.layout.group_layers();
  const std::size_t layers = cache.places.size();
  if (pools.size() != layers && pools.size() != 2 * layers) {
    fail(ErrorCode::InvalidInput, "there are ", pools.size(),
         " matrices of pages, but there must be ", layers, ", one for each of page_layers, or ",
         2 * layers, " with K and V apart");
  }
  const std::size_t pools_each = pools.size() / layers;
  std::vector<const Matrix*> first_of_group(cache.groups.size());
  for (std::size_t i = 0; i < pools.size(); ++i) {
    const auto layer = static_cast<int>(i / pools_each);
    const Matrix*& first = first_of_group[cache.places[layer].group];
    if (first == nullptr) first = &pools[i];
    const std::string name = concat("pages[", i, "]");
    check_pool(terms, name, pools[i], first->rows,
               terms.layout.plane_elements(layer) * (pools_each == 1 ? 2 : 1));
    if (pools[i].stride != first->stride) {
      fail(ErrorCode::InvalidInput, name, " has a row stride of ", pools[i].stride,
           ", but the layers of its group before it have ", first->stride);
    }
    for (std::size_t earlier = 0; earlier < i; ++earlier) {
      // Groups with tables of their own may share a pool, since they get different pages of it.
      const bool same_group = cache.places[earlier / pools_each].group == cache.places[layer].group;
      if ((same_group || pages.block_tables.size() == 1) && overlap(pools[earlier], pools[i]))
        fail(ErrorCode::InvalidInput, name, " overlaps pages[", earlier, "]");
    }
  }
}

}  // namespace

// Whole 128-byte lines, so that a pool of such pages keeps every head on a line's boundary.
int whole_page_elements(const PageLayout& layout) {
  constexpr int kLineElements = 64;
  return static_cast<int>(round_up(layout.elements() + 2, kLineElements));
}

LayerPages check_pages(const PageTerms& terms, const Matrix& pages, const Matrix& block_table) {
  check_pool(terms, "pages", pages, Argument::kAny, whole_page_elements(terms.layout));
  check_table(terms, "block_table", block_table);
  const int per_word = static_cast<int>(sizeof(std::int32_t) / size_of(terms.dtype));
  const Matrix stamps{pages.slice_columns(terms.layout.elements(), per_word).buffer, DType::I32,
                      pages.rows, 1, pages.stride / per_word};
  return {{pages}, {block_table}, stamps};
}

LayerPages check_pages(const PageTerms& terms, const LayerPages& pages) {
  check_layers(terms, pages);
  const std::size_t groups = terms.layout.group_layers().groups.size();
  const std::size_t tables = pages.block_tables.size();
  if (tables != 1 && tables != groups) {
    fail(ErrorCode::InvalidInput, "there are ", tables,
         " block tables, but there must be one, or one for each group of layers, which is ",
         groups);
  }
  for (std::size_t i = 0; i < tables; ++i)
    check_table(terms, tables == 1 ? "block_table" : concat("block_table[", i, "]"),
                pages.block_tables[i]);
  if (pages.stamps.rows != 0 || pages.stamps.columns != 0) check_stamps(terms, pages);
  return pages;
}

}  // namespace draftgraph
