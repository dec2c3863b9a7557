// Checks the pages that a server lends, in either of their forms.
#pragma once

#include "cache/page_layout.hpp"
#include "draftgraph/drafter.hpp"

namespace draftgraph {

// What the stride from one page to the next must be a multiple of: 16 bytes, in any type.
inline constexpr int kPageAlignment = 8;

// Of a page that holds all layers. Its stamp comes after them, so that it moves with the page.
int whole_page_elements(const PageLayout& layout);

// What they must fit.
struct PageTerms {
  const Rank& rank;
  PageLayout layout;
  DType dtype;
  int slots;
};

// Both throw InvalidInput, naming what does not fit. The first cuts the stamps off whole pages.
LayerPages check_pages(const PageTerms& terms, const Matrix& pages, const Matrix& block_table);
LayerPages check_pages(const PageTerms& terms, const LayerPages& pages);

}  // namespace draftgraph
