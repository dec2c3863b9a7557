// The ops of gemm/product.hpp.
#pragma once

#include "gemm/product.hpp"
#include "kernels/reference/reference.hpp"

namespace draftgraph::test::reference {

void project_logits(Reference& reference, const kernels::Product& product, const Matrix& logits);
void project_swiglu(Reference& reference, const kernels::Product& product, const Matrix& out);
void project_plain(Reference& reference, const kernels::Product& product, const Matrix& out);
void project_gelu(Reference& reference, const kernels::Product& product, const Matrix& out);
void project_qkv(Reference& reference, const kernels::Product& product,
                 const kernels::QkvOutputs& outputs);
void project_residual(Reference& reference, const kernels::Product& product,
                      const kernels::ResidualUpdate& update, kernels::ResidualStream& stream);
void embed(Reference& reference, const Buffer& tokens, const Matrix& table, int first_token,
           const kernels::ResidualUpdate& update, kernels::ResidualStream& stream);

}  // namespace draftgraph::test::reference
