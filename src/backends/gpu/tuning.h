// Which kernel multiplies quantized weights at each size of step. The family's table gives a first guess,
// and `ruddle tune` measures.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/kernels/targets.h"

namespace ruddle::gpu {

// One way to multiply.
struct Product {
  enum class Kernel { kMatvec, kMatvecFew, kGemm };
  Kernel kernel;
  int shape = 0;  // For kGemm, a place in Family::shapes.

  bool operator==(const Product&) const = default;
};

// Beyond so many tokens, only kGemm is worth trying.
inline constexpr int kMostMatvecTokens = 8;
// A step takes the choice for the first of these that holds its tokens, or else for the last.
inline constexpr std::array kStepSizes = {2, 3, 4, 6, kMostMatvecTokens, 16, 32, 48, 64, 96, 128, 512};
inline constexpr std::array kMatvecBlockChoices = {1, 2, 3, 4, 6, 8};

struct Tuning {
  int matvec_blocks;                                // Launched for each compute unit.
  std::array<Product, kStepSizes.size()> products;  // One token always takes kMatvec.

  Product product_for(int tokens) const;
  // For matrices that only kGemm takes, such as floats and experts.
  int shape_for(int tokens) const;
  // Takes `product` at every size that it can serve.
  void use_wherever_possible(Product product);
};

bool can_serve(Product product, int tokens);

// All that the family has kernels for.
std::vector<Product> products_of(const Family& family);

// "matvec", "matvec-few", or a block's operands, rows and tokens, as in "f16-128x32".
std::string name_of(const Family& family, Product product);
std::optional<Product> find_product(const Family& family, std::string_view name);

// Nothing if the family has no kernels for those operands.
std::optional<Tuning> default_tuning(const Family& family, Operands operands);
Tuning default_tuning(const Family& family);

// The most tiles of tokens in any of the family's blocks.
int widest_block(const Family& family);

}  // namespace ruddle::gpu
