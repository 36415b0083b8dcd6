#include "backends/gpu/tuning.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/gpu/kernels/layouts.h"

namespace ruddle::gpu {

using enum Product::Kernel;

Product Tuning::product_for(int tokens) const {
  if (tokens == 1) return {kMatvec};
  return products[std::lower_bound(kStepSizes.begin(), kStepSizes.end() - 1, tokens) - kStepSizes.begin()];
}

int Tuning::shape_for(int tokens) const {
  const Product own = product_for(tokens);
  return (own.kernel == kGemm ? own : product_for(kMostMatvecTokens + 1)).shape;
}

void Tuning::use_wherever_possible(Product product) {
  for (size_t i = 0; i < kStepSizes.size(); ++i) {
    if (can_serve(product, kStepSizes[i])) products[i] = product;
  }
}

bool can_serve(Product product, int tokens) { return product.kernel == kGemm || tokens <= kMostMatvecTokens; }

std::vector<Product> products_of(const Family& family) {
  std::vector<Product> products = {{kMatvec}};
  if (family.has_dot_products) products.push_back({kMatvecFew});
  for (int shape = 0; shape < kMostShapes && family.shapes[shape].waves > 0; ++shape)
    products.push_back({kGemm, shape});
  return products;
}

std::string name_of(const Family& family, Product product) {
  if (product.kernel != kGemm) return product.kernel == kMatvec ? "matvec" : "matvec-few";
  const GemmShape& shape = family.shapes[product.shape];
  return fmt::format("{}-{}x{}", shape.operands == Operands::kF16 ? "f16" : "int8",
                     shape.waves * shape.row_tiles * kTileSize, shape.token_tiles * kTileSize);
}

std::optional<Product> find_product(const Family& family, std::string_view name) {
  for (const Product product : products_of(family)) {
    if (name_of(family, product) == name) return product;
  }
  return std::nullopt;
}

std::optional<Tuning> default_tuning(const Family& family, Operands operands) {
  Tuning tuning = {.matvec_blocks = family.matvec_blocks};
  for (size_t i = 0; i < kStepSizes.size(); ++i) {
    const int tokens = kStepSizes[i];
    const auto* shape = std::ranges::find_if(family.shapes, [&](const GemmShape& each) {
      return each.operands == operands && tokens <= each.most_tokens;
    });
    if (shape == std::end(family.shapes)) return std::nullopt;
    if (family.has_dot_products && tokens <= kMostMatvecTokens) {
      tuning.products[i] = {kMatvecFew};
    } else if (tokens <= family.matvec_tokens) {
      tuning.products[i] = {kMatvec};
    } else {
      tuning.products[i] = {kGemm, static_cast<int>(shape - family.shapes)};
    }
  }
  return tuning;
}

Tuning default_tuning(const Family& family) { return *default_tuning(family, family.shapes[0].operands); }

int widest_block(const Family& family) {
  return std::ranges::max(family.shapes, {}, &GemmShape::token_tiles).token_tiles;
}

}  // namespace ruddle::gpu
